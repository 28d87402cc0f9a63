#pragma once

namespace common::report {

/// The page's style sheet, with a light and a dark theme.
constexpr const char* kPageStyle = R"(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --text: #1c2128; --muted: #59636e;
  --rule: #dde1e6; --blue: #2f6fd0; --orange: #c4610c; --green: #1b8a7d; --notice: #fff4d6 }
@media (prefers-color-scheme: dark) {
  :root { --page: #0e1116; --card: #171b22; --text: #e6eaf0; --muted: #9aa4b1; --rule: #2d343e;
    --blue: #62a0f5; --orange: #f0954a; --green: #45bfae; --notice: #3a2f10 }
}
* { box-sizing: border-box }
body { max-width: 980px; margin: 0 auto; padding: 28px 12px; background: var(--page);
  color: var(--text); font: 15px/1.5 system-ui, sans-serif }
h1 { margin: 0 0 16px; font-size: 24px; line-height: 1.25 }
h2 { margin: 0 0 10px; font-size: 18px }
h3 { margin: 0; font-size: 15px }
h1, h3, dd, .notice { overflow-wrap: anywhere }
p { margin: 10px 0 0 }
header p, section p, dt, th, summary, small { color: var(--muted) }
code { white-space: nowrap }
section, .tile, .notice { padding: 16px clamp(12px, 2.5vw, 22px); border: 1px solid var(--rule);
  border-radius: 10px; background: var(--card) }
section { margin-top: 14px }
.notice { margin: 0 0 14px; padding-block: 10px; background: var(--notice) }
.tiles, .charts { display: grid; gap: 14px }
.tiles { grid-template-columns: repeat(4, 1fr) }
.tile b { display: block; font-size: 26px; line-height: 1.3 }
.tile small { display: block; font-size: 13px; line-height: 1.35 }
.charts { grid-template-columns: 1fr 1fr }
@media (max-width: 720px) {
  .tiles { grid-template-columns: 1fr 1fr }
  .charts { grid-template-columns: 1fr }
}
figure { margin: 0; min-width: 0 }
.plot { padding: 16px 14px 42px 50px }
.plot > svg { display: block; width: 100%; height: 200px }
.plot svg { overflow: visible }
.plot text { font-size: 12px; fill: var(--muted) }
.plot line { stroke: var(--rule) }
.plot circle { fill: var(--curve) }
.plot polyline { fill: none; stroke: var(--curve); stroke-width: 2; stroke-linejoin: round;
  vector-effect: non-scaling-stroke }
.train { --curve: var(--blue) } .test { --curve: var(--orange) } .other { --curve: var(--green) }
.batch { --curve: #8aa9d699 } .plot .batch polyline { stroke-width: 1 }
.baseline { --curve: var(--muted) } .plot .baseline polyline { stroke-dasharray: 5 4 }
.scores { display: flex; flex-wrap: wrap; gap: 14px 40px } .scores > * { flex: 1 1 auto }
.scores > div { flex-basis: 320px; min-width: 0 } .scores table { table-layout: auto }
.scores p { margin-bottom: 10px; overflow-wrap: anywhere }
.scatter { min-width: 300px } .plot.scatter > svg { height: 280px }
.scatter circle { fill-opacity: 0.55 } .plot line.diagonal { stroke: var(--muted) }
.confusion text { font-size: 12px; fill: var(--text); text-anchor: middle }
.confusion .axis { fill: var(--muted) } .confusion rect { stroke: var(--rule) }
.confusion .start { text-anchor: start } .confusion .end { text-anchor: end }
.confusion .right { fill: var(--blue) } .confusion .wrong { fill: var(--orange) }
.key { margin-right: 10px; font-size: 13px; color: var(--muted); white-space: nowrap }
.key::before { content: ''; display: inline-block; width: 14px; height: 3px; margin: 0 5px 3px 0;
  background: var(--curve) }
.timeline { display: block; width: 100%; overflow: visible }
.scrolls { overflow-x: auto }
table { width: 100%; table-layout: fixed; border-collapse: collapse; font-size: 14px;
  font-variant-numeric: tabular-nums }
th, td { padding: 5px 0 5px clamp(8px, 3vw, 28px); text-align: right;
  border-bottom: 1px solid var(--rule) }
th { font-weight: 500 } td { white-space: nowrap }
th:first-child, td:first-child { width: 3.2em; padding-left: 0; text-align: left }
details table { table-layout: auto }
.bar { display: block; height: 4px; margin-left: auto; border-radius: 2px; background: var(--blue) }
details { margin-top: 8px } summary { cursor: pointer }
dl { display: grid; grid-template-columns: auto 1fr; gap: 4px 18px; margin: 0 } dd { margin: 0 }
)";

}  // namespace common::report

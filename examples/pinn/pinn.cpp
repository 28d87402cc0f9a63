// A physics-informed network u(t, x) for Burgers' equation, u_t + u u_x = nu u_xx, with
// u(0, x) = -sin(pi x) and u(t, -1) = u(t, 1) = 0. It learns from the equation alone.

#include <cmath>
#include <cstdio>
#include <fstream>
#include <numbers>

#include <CLI/CLI.hpp>

#include <lockstep/lockstep.hpp>

using namespace lockstep;
using std::numbers::pi;

constexpr double kViscosity = 0.01 / pi;

struct Solution : nn::Module {
  nn::Sequential& layers = add_module("layers", nn::Sequential{nn::Linear(2, 20), nn::Tanh()});
  Solution() {
    for (int i = 0; i < 3; ++i) {
      layers.append(nn::Linear(20, 20));
      layers.append(nn::Tanh());
    }
    layers.append(nn::Linear(20, 1));
  }

  /// This form meets the initial and boundary conditions, whatever the layers give.
  Tensor forward(const Tensor& t, const Tensor& x) {
    return t * (1 - x * x) * layers(cat({t, x}, 1)) - sin(pi * x);
  }
};

/// Returns how far the network is from solving the equation at each point.
Tensor residual(Solution& net, Tensor t, Tensor x) {
  t = t.detach().requires_grad_();
  x = x.detach().requires_grad_();
  const Tensor u = net.forward(t, x);
  // Each u depends only on its own point, so the gradient of their sum holds all derivatives.
  const auto first = autograd::grad(u.sum(), {t, x}, {.create_graph = true});
  const Tensor u_xx = autograd::grad(first[1].sum(), {x}, {.create_graph = true})[0];
  return first[0] + u * first[1] - kViscosity * u_xx;
}

/// Returns the exact solution, which the Cole-Hopf transformation gives as a weighted mean.
Tensor exact(const Tensor& t, const Tensor& x) {
  const Tensor z = (arange(481).to(DType::Float64) - 240) / 20;
  const Tensor y = x.to(DType::Float64) - sqrt(4 * kViscosity * t) * z;
  return (-sin(pi * y) * softmax(-cos(pi * y) / (2 * pi * kViscosity) - z * z, 1)).sum(1, true);
}

/// Draws the network in blue over the exact solution in grey, at five times.
void draw(const std::string& path, Solution& net, Device device) {
  std::ofstream svg(path);
  svg << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='-320 -170 640 360' font-size='13' "
         "font-family='sans-serif' text-anchor='middle'><path d='M-320-170h640v360h-640z' "
         "fill='white'/><path d='M-300 0H300' stroke='black' stroke-width='.5'/><text y='178'>"
         "u for x from -1 to 1, at t = 0, 0.25, 0.5, 0.75 and 1: network (blue), exact "
         "(grey)</text>";
  const Tensor x = arange(601).unsqueeze(1) / 300.0 - 1;
  const auto curve = [&](const Tensor& u, const char* style) {
    svg << "\n<polyline fill='none' " << style << " points='";
    for (int i = 0; i < 601; ++i)
      svg << i - 300 << ',' << std::round(-1500 * u[i].item()) / 10 << ' ';
    svg << "'/>";
  };
  for (const double time : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    const Tensor t = full_like(x, time);
    curve(exact(t, x), "stroke='#ccc' stroke-width='6'");
    curve(net.forward(t.to(device), x.to(device)), "stroke='#1f5fbf' stroke-width='1.5'");
  }
  if (!(svg << "</svg>\n" << std::flush)) throw Error("cannot write " + path);
}

int main(int argc, char** argv) try {
  int adam_steps = 1000, lbfgs_steps = 200;
  std::string picture, tensorboard;
  CLI::App cli("Solves Burgers' equation with a physics-informed network.");
  cli.add_option("--adam-steps", adam_steps)->check(CLI::NonNegativeNumber)->capture_default_str();
  cli.add_option("--lbfgs-steps", lbfgs_steps)
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  cli.add_option("--picture", picture, "Draw the solution into this new SVG file")
      ->check(CLI::NonexistentPath);
  cli.add_option("--tensorboard", tensorboard, "Write the loss into this folder, for TensorBoard");
  CLI11_PARSE(cli, argc, argv);

  const dist::Job job = dist::init({.default_cpu_ranks = 2});
  const dist::ProcessGroup& world = job.world();
  const Device device = world.device();
  std::optional<SummaryWriter> curves;
  if (!tensorboard.empty()) curves.emplace(tensorboard, SummaryWriterOptions{.purge_step = 0});

  manual_seed(0);
  Solution net;
  net.to(device);
  dist::DistributedDataParallel model(net, world);
  // The points are denser near x = 0, where the solution forms a shock. Each rank takes a share.
  const auto own = [&](const Tensor& all) {
    return all.slice(0, world.rank(), all.size(0), world.size()).to(device);
  };
  const Tensor t = own(rand({4000, 1}));
  const Tensor even = own(2 * rand({4000, 1}) - 1);
  const Tensor x = even * (0.2 + 0.8 * even * even);

  optim::Adam adam(net.parameters(), {.lr = 3e-3});
  optim::LBFGS lbfgs(net.parameters(),
                     {.history_size = 50, .line_search_fn = optim::LineSearch::StrongWolfe});
  const auto closure = [&] {
    adam.zero_grad();
    Tensor loss = square(residual(net, t, x)).mean();
    model.backward(loss, x.size(0));
    return loss;
  };
  for (int step = 0; step < adam_steps + lbfgs_steps; ++step) {
    dist::Mean mean;
    mean.add(step < adam_steps ? closure() : lbfgs.step(closure), x.size(0));
    if (step < adam_steps) adam.step();
    const double loss = mean.compute(world);
    if (curves) curves->add_scalar("loss", loss, step);
    if (world.rank() == 0 && (step < 10 || step % 50 == 0))
      std::printf("step %4d  loss %.7g\n", step, loss);
  }
  if (world.rank() != 0) return 0;

  const NoGradGuard no_grad;
  const Tensor grid_x = arange(256).unsqueeze(1) / 127.5 - 1;
  double error = 0, norm = 0;
  for (int i = 0; i <= 100; ++i) {
    const Tensor grid_t = full_like(grid_x, i / 100.0);
    const Tensor truth = exact(grid_t, grid_x).to(device);
    error += square(net.forward(grid_t.to(device), grid_x.to(device)) - truth).sum().item();
    norm += square(truth).sum().item();
  }
  std::printf("relative L2 error %.2e\n", std::sqrt(error / norm));
  if (!picture.empty()) draw(picture, net, device);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

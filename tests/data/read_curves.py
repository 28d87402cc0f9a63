"""Usage: read_curves.py FOLDER. Prints the curves as TensorBoard's own reader finds them."""

import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1]).Reload()
for tag in events.Tags()["scalars"]:
    print(tag, [(point.step, point.value) for point in events.Scalars(tag)])

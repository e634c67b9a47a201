"""Applies a pipeline's transforms to plain lists, for the tests whose subject is a build's logic and not Beam.

The graph, the DoFns and the steps are the real ones. Only Beam's translation and execution of the graph are left out,
which take most of the time of a small build.
"""

import collections
import pickle

import apache_beam as beam
from apache_beam.transforms import window
from apache_beam.utils.shared import Shared


class Collection(list):
    windowing = beam.Windowing(window.GlobalWindows())

    def __or__(self, transform):
        transform = getattr(transform, "transform", transform)  # Without its label.
        if isinstance(transform, beam.Create):
            return _sent(transform.values)
        if isinstance(transform, beam.GroupByKey):
            groups = collections.defaultdict(list)
            for key, value in self:
                groups[key].append(value)
            return _sent(groups.items())
        if isinstance(transform, beam.ParDo):
            return Collection(self._processed(transform.fn, [one.pvalue for one in transform.side_inputs]))
        return transform.expand(self)

    def _processed(self, function, side_inputs):
        function.start_bundle()
        for element in self:
            yield from function.process(element, *side_inputs)
        yield from (windowed.value for windowed in function.finish_bundle() or ())


def _sent(elements):
    """Whatever a runner would send to another worker must survive pickling."""
    return Collection(pickle.loads(pickle.dumps(list(elements))))


def run(runner, graph, request, pool):
    """Takes the place of `Runner.run`."""
    shared_pool = Shared()
    shared_pool.acquire(lambda: pool)
    graph(Collection(), request, shared_pool)

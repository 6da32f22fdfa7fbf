from palix import metrics
from palix.records import Prediction


def test_a_mean_metric_of_ones_own_gathers_batches():
    class Says(metrics.MeanMetric):
        name = "says"

        def credit(self, example):
            return float(bool(example.prediction))

    metric = Says()
    metric.update([Prediction("1", "a")])
    metric.update([Prediction("2", "")])
    assert metric.compute() == {"says": 50}

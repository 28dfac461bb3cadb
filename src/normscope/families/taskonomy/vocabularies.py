"""For warm starts: what the outputs of a model of one of the tasks stand for."""

from normscope.families.generic.vocabularies import Values, scale_to_use
from normscope.families.taskonomy.views import TASKONOMY_CLASSES
from normscope.interface import Vocabulary


def vocabularies(data: Values, sizes: Values, assets: Values) -> dict[str, Vocabulary]:
    if "task" not in assets:  # Pairs and episodes, whose models know no class.
        return {}
    task, numbers = assets["task"], range(sizes["target"]["shape"][-1])
    if task == "classification":
        return {"classes": Vocabulary(assets["classes"], output="prediction")}
    if task == "segmentsemantic":
        names = list(map(str, numbers) if "num_classes" in data else TASKONOMY_CLASSES)
        return {"classes": Vocabulary(names, output="prediction")}
    if task == "rgb2sfnorm":
        is_y_up = data.get("normal_axes") == "y_up"
        names = ["right", "up", "towards the viewer"] if is_y_up else ["right", "down", "away"]
    else:
        names = [f"{task}[{number}]" for number in numbers]
    return {"targets": Vocabulary(names, output="prediction")}


def with_earlier_scales(data: Values, assets: Values, earlier: Values) -> Values:
    is_fitted = "mean" in assets and data["standardize"] == "fitted"
    if not is_fitted or earlier.get("task") != assets["task"]:
        return assets
    own, other = (zip(each["mean"], each["std"], strict=True) for each in (assets, earlier))
    kept = list(map(scale_to_use, own, other))
    return {**assets, "mean": [mean for mean, _ in kept], "std": [std for _, std in kept]}

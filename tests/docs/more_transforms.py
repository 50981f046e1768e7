def set_up(names, request):
    names["targets"] = [{"angle": 90.0}] * len(names["paths"])


def after(code, names):
    if "TenCrop" in code:
        assert names["images"].shape[1:] == (10, 3, 224, 224)
    elif "WithParams(" in code:
        assert names["tops"].shape == names["flipped"].shape == (len(names["images"]),)

import torchdali as td


def after(code, names):
    if "class Products" in code:
        products = names["Products"]([(path, 2.5) for path in names["paths"]], names["transform"])
        batch = next(iter(td.DataLoader(products, 2)))
        assert batch["image"].shape == (2, 3, 32, 32) and batch["price"].tolist() == [2.5, 2.5]

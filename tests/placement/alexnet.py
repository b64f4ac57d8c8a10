"""AlexNet's layers at a small size, with Caffe con Troll's proportions."""

from tests.train.solvers import layer

CONVS = {  # filters, then the window, and what follows the ReLU
    "1": (8, "kernel_size: 5 stride: 2", "norm pool"),
    "2": (12, "kernel_size: 3 pad: 1 group: 2", "norm pool"),
    "3": (12, "kernel_size: 3 pad: 1", ""),
    "4": (12, "kernel_size: 3 pad: 1 group: 2", ""),
    "5": (8, "kernel_size: 3 pad: 1 group: 2", "pool"),
}
DENSE = {"6": 32, "7": 32, "8": 12}
BATCH, SIDE = 20, 35
FILLERS = "weight_filler { type: 'msra' } bias_filler { value: 0.1 }"


def proportions(kind, share):
    return " ".join(f"gpu_{gpu}_{kind}_proportion: {share}" for gpu in range(4))


def layers(is_placed=True):
    """Convs by batch, with 40% of the third on the CPU, and dense layers by depth."""
    text, last = "", "data"

    def add(kind, name, settings="", split=""):
        nonlocal text, last
        text += layer(kind, name, last, f"{settings} {split * is_placed}")
        last = name

    for number, (filters, window, after) in CONVS.items():
        split = proportions("batch", 0.15 if number == "3" else 0.25)
        settings = f"convolution_param {{ num_output: {filters} {window} {FILLERS} }}"
        add("Convolution", f"conv{number}", settings, split)
        add("ReLU", f"relu{number}")
        if "norm" in after:
            add("LRN", f"norm{number}", "lrn_param { local_size: 5 alpha: 0.01 }", split)
        if "pool" in after:
            add("Pooling", f"pool{number}", "pooling_param { kernel_size: 3 stride: 2 }")
    for number, outputs in DENSE.items():
        settings = f"inner_product_param {{ num_output: {outputs} {FILLERS} }}"
        add("InnerProduct", f"fc{number}", settings, proportions("depth", 0.25))
        if number != "8":
            add("ReLU", f"relu{number}")
            add("Dropout", f"drop{number}")
    return text


def deploy(is_placed=True):
    return f"input: 'data' input_dim: [{BATCH}, 3, {SIDE}, {SIDE}]\n" + layers(is_placed)

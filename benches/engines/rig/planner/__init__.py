"""Plays one trace against gpu-scaler and its peers, in NVIDIA Dynamo's offline replay."""

import os

os.environ |= {"HF_HUB_OFFLINE": "1", "DYN_LOG": os.environ.get("DYN_LOG", "error"), "OMP_NUM_THREADS": "1"}

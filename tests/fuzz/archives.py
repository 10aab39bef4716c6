"""archives.py FOLDER: packs the folder's .npy file as .npz files, and adds a safetensors file."""

import json
import struct
import sys
import zipfile
from pathlib import Path

folder = Path(sys.argv[1])
for name, method in [("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)]:
    with zipfile.ZipFile(folder / f"{name}.npz", "w", method) as archive:
        for key in "ab":
            archive.write(next(folder.glob("*.npy")), f"{key}.npy")

tensors = {
    "__metadata__": {"format": "pt"},
    "a": {"dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12]},
    "b": {"dtype": "I32", "shape": [1], "data_offsets": [12, 16]},
}
header = json.dumps(tensors).encode()
(folder / "two.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))

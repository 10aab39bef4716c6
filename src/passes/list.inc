// Every pass, in the order that they run. Each is a PassFunction in a file or folder here.
LAUNCHER_PASS(merge_duplicates)
LAUNCHER_PASS(batch_products)
LAUNCHER_PASS(join_in_place)
LAUNCHER_PASS(fuse_products)
LAUNCHER_PASS(fuse_convolutions)
LAUNCHER_PASS(fuse_rows)
LAUNCHER_PASS(fuse_pointwise)
LAUNCHER_PASS(batch_kernels)

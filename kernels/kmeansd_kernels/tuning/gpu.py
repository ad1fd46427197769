"""Thresholds for the GPU, and the rates from which `dispatch` chooses between the CPU, a GPU and a Dask cluster.

Every number here is a judgement, not a measurement. The rates need only place a break-even point within a few times.
`python -m benchmarks.gpu fits` times both devices beside the choice, and `python -m benchmarks.cluster` times Dask.
"""

# Work is rows × centres × features.
CORE_WORK_PER_SECOND = 3e10  # under half of the 7e10 that docs/scaling.md gives for a large pass
GPU_WORK_PER_SECOND = {"triton": 5e12, "cupy": 1e10}  # Plain CuPy writes every float64 difference to memory.
UPLOADED_VALUES_PER_SECOND = 2e9  # 8 GB a second of float32, through page-locked buffers
GPU_ROUND_TRIP_SECONDS = 5e-4  # several launches from Python, and a wait
PROBE_SECONDS = 5.0  # to import CuPy and Triton and run the start-up check, once its kernels are compiled
DASK_START_SECONDS = 2.0  # to connect and load the shards
DASK_ROUND_TRIP_SECONDS = 0.05  # Each call to the cluster costs tens of milliseconds.
DASK_BYTES_PER_SECOND = 2e8  # for a real network: the scheduler relays about 5e8 on loopback
ITERATIONS_IN_A_FIT = 50
FULL_PASSES_IN_A_FIT = 10  # Bounds make the other iterations cheap.
# With many clusters, the start and a dozen epochs each wait about ten times, and together cost about two full passes.
PASSES_FOR_MANY_CLUSTERS, FULL_PASSES_FOR_MANY_CLUSTERS, ROUND_TRIPS_FOR_MANY_CLUSTERS = 20, 3, 150

USABLE_MEMORY_SHARE = 0.75  # of a GPU's free memory, for rows: the rest is for centres, sums and samples
MIN_RESERVED_SHARE = 0.05  # of the free memory: a smaller job fits in what another leaves unused
STREAMED_CHUNK_BYTES = 1 << 30  # Copying this much takes far longer than the launches that follow it.
KEPT_GPU_BYTES = 1 << 28  # of freed memory: small jobs reuse it, and other processes hardly miss it
PROGRAMS_PER_PROCESSOR = 16  # more than a multiprocessor holds at once, so that none idles
GROUPS_PER_NEIGHBOUR = 8  # A search then misses under one in sixteen of a centre's neighbours, and mostly far ones.
MAX_GROUP_MINIMA = 1 << 24  # held at once, in 128 MiB: enough to keep every multiprocessor busy
MAX_SUM_COPIES = 32  # of the cluster sums: copies spread the atomic additions, but each must be read back
UNCONTENDED_COUNTERS = 1 << 16  # With this many counters in all, further copies should save little.
TRANSFORM_SAMPLE_ROWS = 64  # The median size of a row is needed only to within a power of two or so.
STAGED_VALUES = 1 << 20  # in one page-locked buffer: a few megabytes hide the cost of each call
MAX_STAGING_THREADS = 8  # More threads should only queue for the bus.

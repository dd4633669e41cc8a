import os

os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")

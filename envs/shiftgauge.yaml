# For `snakemake --sdm conda`: what the jobs import. Snakemake itself stays outside.
# For GPUs, replace pytorch-cpu with pytorch-gpu.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pytorch-cpu>=2.11
  - torchvision>=0.26
  - timm>=1.0.20
  - safetensors
  - transformers>=5
  - charset-normalizer
  - filelock
  - jinja2
  - matplotlib-base>=3.10
  - mlxtend
  - numpy>=2
  - pandas>=2.2
  - pillow>=11.3
  - pooch
  - pot
  - pyarrow
  - pydantic>=2.8
  - pyyaml
  - scikit-learn
  - scipy
  - tabulate
  - tqdm

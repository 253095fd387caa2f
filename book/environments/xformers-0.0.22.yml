python: "3.10" # torch 2.0's Dynamo refuses anything later
packages: [torch==2.0.1, xformers==0.0.22, numpy==1.26.4, setuptools==69.5.1]
size: 5 GB

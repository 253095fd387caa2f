python: "3.11"
packages: [torch==2.5.0, xformers==0.0.28.post2, numpy==2.1.3]
size: 5 GB

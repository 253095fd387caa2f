python: "3.11"
packages: [torch==2.5.1, xformers==0.0.29.post1, numpy==2.1.3]
size: 5 GB

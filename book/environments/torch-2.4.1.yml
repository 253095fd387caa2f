python: "3.11"
packages: [torch==2.4.1, numpy==1.26.4]
size: 5 GB

# @package _global_
device: cpu  # where learning runs: cpu, cuda or cuda:N
threads: null  # torch threads; null chooses by the model's size
compile: false  # compile the update step with torch.compile

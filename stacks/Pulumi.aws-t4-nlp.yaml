# yaml-language-server: $schema=../docs/stack.schema.json
# An NLP workbench on one T4, with Theano and Python 2.7 research code beside today's libraries.
# Credentials come from your AWS profile or environment.
config:
  gpurig:machine:
    cloud: aws
    gpu: T4 # the newest GPU that Theano's CUDA 10 runs on
    memory: 32GB
    zones: [us-east-1] # a region stands for any of its zones
  gpurig:disks:
    boot: 100GB
    data: 100GB # mounted at /data, with the model caches; outlives the VM
  gpurig:limits:
    idleStop: 60m # powers off when idle; `gpurig start` starts it again
  gpurig:software:
    cuda:
      source: nvidia # Theano needs CUDA's headers
    frameworks:
      tensorflow: latest # also the backend of the workbench's Keras
      theano: "1.0.4" # gets a CUDA and cuDNN of its own
    environments: # on the machine, switch to one with: activate NAME
      nlp: # NumPy to spaCy, Vowpal Wabbit and Keras; add to it with packages: [...]
      lda2vec:
      skip-thoughts:
      syntaxnet:

"""`python -m vocoderlib.training WORKDIR`, the command that the supervisor, torchrun and srun start."""

from vocoderlib.launch.entry import main

main()

"""All policy, with no I/O and no clock: inputs and the time go in, state changes come out."""

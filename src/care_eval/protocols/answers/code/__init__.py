"""HumanEval and MBPP: finding the code in a reply, and running it in a sandbox."""

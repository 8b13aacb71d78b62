"""Archives, submissions and reruns: writing them, and checking someone else's."""

"""The policy of `routing: prefix`, which the router is started with and the prediction follows."""

LEAST_MATCH = 0.3  # of a prompt, that a replica must have been sent before to be preferred
# A request leaves that replica once its requests exceed the mean by both of these. Looser limits leave replicas
# idle behind a common system prompt, and with tighter ones chance alone tears conversations from their cache.
MOST_EXCESS, MOST_FACTOR = 4, 1.25

import gc

from hypothesis import HealthCheck, settings

gc.set_threshold(50_000)  # As in the CLI. Collection imports 9,000 modules, and the default threshold slows imports.

settings.register_profile("steady", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("steady")

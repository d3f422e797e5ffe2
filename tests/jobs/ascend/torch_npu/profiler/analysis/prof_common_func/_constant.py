def say(level, message):
    print(f"[time] [{level}] [pid] profiler.py: {message}", flush=True)

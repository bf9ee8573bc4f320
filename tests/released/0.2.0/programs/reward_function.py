def polite(episode):
    return episode["reward"] - ("ugly" in episode["message"].split())

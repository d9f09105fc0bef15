"""Settings of the Hugging Face hub's client."""

LONGEST_WAIT = 24 * 60 * 60  # seconds


def limit_timeouts() -> None:
    """Call before anything is loaded from the hub.

    A site with a slow mirror may set the client's timeouts to years, to mean "never give up".
    Past 24 days, the client fails with an OverflowError as it connects.
    """
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, LONGEST_WAIT)

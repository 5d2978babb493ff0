"""Headless Chromium, with its background network traffic disabled."""

import os
import shutil

from selenium import webdriver

IS_INSTALLED = bool(shutil.which("chromium") and shutil.which("chromedriver"))
_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--window-size=1600,1000",
    "--no-first-run",
    "--disable-sync",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
)


def start_chromium():
    """Start a browser that records its console. The driver is a context manager."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in _FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chromium does not start as root otherwise
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))

"""Headless Chromium, with the driver that is installed: selenium downloads nothing."""

import os
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.tools import need

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def chromium(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * is_root):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as driver:
        yield driver


def show(driver, url, *, width=1360, height=900, dark=False):
    """Open the page on a screen of this kind. The console's log starts afresh."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
    driver.get("about:blank")
    driver.get_log("browser")
    driver.get(url)


def one(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def every(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def pick(browser, **choices):
    for name, value in choices.items():
        option = f"//select[@name='{name}']/option[normalize-space()='{value}']"
        browser.find_element(By.XPATH, option).click()
    return one(browser, "#picker .command code").text, one(browser, "#picker [role=status]").text

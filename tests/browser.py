"""Firefox, used as a person uses it: by what the page says."""

import os

from selenium import webdriver
from selenium.common.exceptions import ElementClickInterceptedException, StaleElementReferenceException
from selenium.webdriver.common.by import By

from machine import TOOLS, wait_for

BROWSER = TOOLS / "browser"


class Browser:
    def __init__(self, home, dark=False):
        options = webdriver.FirefoxOptions()
        options.binary_location = str(BROWSER / "bin/FirefoxApp/firefox")
        options.add_argument("--headless")
        options.set_preference("layout.css.prefers-color-scheme.content-override", 0 if dark else 1)
        # The tests' network has only loopback, which Firefox would take for being offline.
        options.set_preference("network.manage-offline-status", False)
        env = {"HOME": str(home), "PATH": os.environ["PATH"], "FONTCONFIG_PATH": str(BROWSER / "etc/fonts")}
        env["LD_LIBRARY_PATH"] = str(BROWSER / "lib")
        self.driver = webdriver.Firefox(options, webdriver.FirefoxService(str(BROWSER / "bin/geckodriver"), env=env))
        self.driver.set_window_size(1360, 900)

    def open(self, url):
        self.driver.get(url)

    def text(self):
        return self.driver.execute_script("return document.body?.innerText") or ""

    def see(self, *texts):
        try:
            wait_for(lambda: all(text in self.text() for text in texts))
        except AssertionError:
            raise AssertionError(f"the page does not say {texts}, but:\n{self.text()}") from None

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector):
        return wait_for(lambda: self.all(selector))[0]

    def press(self, text):
        """Clicks the button or link that begins with this text. An open dialog comes first."""

        def click():
            within = "//dialog" if self.all("dialog[open]") else ""
            found = self.driver.find_elements(By.XPATH, f"{within}//*[self::button or self::a]")
            try:
                fitting = [it for it in found if it.text.startswith(text) and it.is_enabled()]
                exact = [it for it in fitting if it.text == text]
                buttons = [it for it in exact if it.tag_name == "button"]
                return any(it.click() is None for it in (buttons or exact or fitting)[:1])
            except (StaleElementReferenceException, ElementClickInterceptedException):
                return False

        try:
            wait_for(click)
        except AssertionError:
            raise AssertionError(f"the page has no {text!r}:\n{self.text()}") from None

    def confirm(self, text):
        self.find("dialog[open]")
        self.press(text)

    def type(self, name, text):
        field = self.find(f'[name="{name}"]')
        field.clear()
        field.send_keys(text)

    def close(self):
        self.driver.quit()

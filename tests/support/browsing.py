"""Steps in a browser."""


def follow(page, *names, within=None):
    for name in names:
        with page.expect_navigation():
            (within or page).get_by_role("link", name=name, exact=isinstance(name, str)).first.click()


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def fill(page, values):
    for label, value in values.items():
        page.get_by_label(label).fill(value)


def text_of(page, selector="main"):
    return page.locator(selector).inner_text()


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name, exact=True).first.click()
    return download.value.path().read_text()

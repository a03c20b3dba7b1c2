"""The legend and the dialog of a class."""

from node_harness import publish_edit
from playwright.sync_api import expect


def test_classes_can_be_edited_and_names_are_escaped(robot, open_console):
    operator = open_console()
    markup = "<img src=x onerror=alert(1)> & \"é'"
    page = operator.page
    robot.client.add_label(robot.locate_class("sofa")[1], markup)
    for name in ("furniture", "seat", "Straße"):
        operator.add_class(name)
    expect(page.locator("#classes").get_by_text(markup, exact=True)).to_be_visible()
    assert page.locator("img").count() == 1  # the logo

    dialog = operator.open_class_dialog(markup)
    dialog.get_by_label("Name").fill("Strasse")
    expect(operator.get_button("Apply")).to_be_disabled()
    dialog.get_by_label("Name").fill("stool")
    dialog.get_by_label("Keep out").check()
    dialog.get_by_label("Colour").fill("#ff0080")
    dialog.get_by_label("Inside").select_option("furniture")
    operator.get_button("Apply").click()
    robot.wait_for_labels("furniture/stool", 1)
    swatch = page.locator('[value="furniture/stool"] .swatch').last
    expect(swatch).to_have_css("background-color", "rgb(255, 0, 128)")
    operator.expect_text("classes", "keep out")
    operator.get_button("Undo").click()
    robot.wait_for_labels(markup, 1)
    expect(page.locator("#classes")).not_to_contain_text("keep out")
    operator.get_button("Redo").click()

    operator.open_class_dialog("furniture/stool").get_by_label("Merge into").select_option("seat")
    operator.get_button("Merge").click()
    robot.wait_for_labels("seat", 1)
    expect(operator.get_button("Edit furniture/stool")).to_have_count(0)

    operator.get_button("Undo").click()
    operator.expect_text("toasts", "cannot be undone")

    dialog = operator.open_class_dialog("seat")
    dialog.get_by_label("Name").fill("bench")
    dialog.get_by_label("Colour").fill("#010203")
    publish_edit(robot.client, op="add_class", name="bench")
    expect(page.locator('#classes [value="bench"]')).to_have_count(1)
    operator.get_button("Apply").click()
    operator.expect_pending_edits("not stored: the class 'bench' exists already")
    assert not operator.read_store("mapState.classes.some(({ color }) => color[2] === 3)")
    operator.get_button("Discard").click()
    operator.expect_all_stored()

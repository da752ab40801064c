"""What somebody on call does, in a real browser."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from onward.agents import Evidence
from tests.support.journal import events, seen, switch_on
from tests.web import flows
from tests.web.flows import app
from tests.web.support import MARKUP, Flower, ended


def click(page, name, role="link"):
    page.get_by_role(role, name=name).first.click()


def test_find_a_failed_run_read_its_error_replay_it_and_see_it_complete(page, topic):
    run = ended(flows.order.submit(topic))
    ended(flows.add.submit(1))
    page.goto("/workers")
    click(page, "Runs")
    page.locator("select[name=flow]").select_option("order")
    click(page, "Filter", "button")
    click(page, "FAILED")
    click(page, run.id)

    expect(page.locator("#blockers")).to_contain_text(f"confirm: KeyError: 'no template for {topic}'")
    expect(page.locator("#gaps")).to_contain_text("news: FinalError: the feed is gone")
    expect(page.locator("#made-good")).to_contain_text("Undone reserve")
    expect(page.locator("#timeline")).to_contain_text("transient, attempt 3 of 3, sent to fallback")
    expect(page.locator("[data-step=stock]")).to_contain_text("fallback cached_stock")
    expect(page.locator("[data-step=confirm]")).to_have_class("node tone-bad")
    expect(page.locator(".graph .edge.optional")).to_have_count(1)
    page.locator("#step-confirm").get_by_text("Traceback").first.click()
    expect(page.locator("#step-confirm").get_by_text("raise KeyError")).to_be_visible()

    flows.fix(topic)
    click(page, "Replay")
    expect(page.locator("#preview")).to_contain_text("reserve, news, confirm")
    assert run.report().status == "FAILED"
    click(page, "Replay", "button")
    expect(page.locator("#status")).to_have_text("PARTIAL")  # the news is still gone
    expect(page.locator("#step-confirm")).to_contain_text(f"reserved {topic}, 7 left")
    expect(page.locator("#notes")).to_contain_text("replayed")
    assert events(run).count("stock") == 3


def test_a_group_of_dead_letters_is_previewed_and_replayed(page, topic):
    runs = [ended(run) for run in flows.fragile.submit_many([topic] * 3)]
    other = ended(flows.shout.submit("no", fail=True))
    since = app.runs.detail(runs[0].id).created
    flows.fix(topic)
    page.goto(f"/dead-letters?since={since:%Y-%m-%dT%H:%M:%S.%f}")
    group = page.locator("#groups tr", has_text="fragile.fragile")
    expect(group.locator("td").nth(2)).to_have_text("3")
    click(group, "Replay")
    expect(page.locator("#preview")).to_contain_text("fragile.fragile in 3 runs")
    click(page, "Replay 3", "button")
    expect(page.locator("#status")).to_have_text("finished")
    expect(page.locator("#progress")).to_contain_text("3 replayed")
    page.goto(f"/runs/{runs[0].id}")
    expect(page.locator("#status")).to_have_text("COMPLETED")
    assert [run.wait(40).value for run in runs] == [topic] * 3

    page.goto(f"/runs/{other.id}")
    click(page, "Discard")
    click(page, "Discard 1", "button")
    expect(page.locator("#groups")).to_be_visible()
    assert [note.action for note in app.runs.detail(other.id).notes] == ["discarded"]


def test_a_live_run_is_cancelled(page):
    run = flows.held.submit()
    seen(run, "held")
    page.goto(f"/runs/{run.id}")
    expect(page.locator("#status")).to_have_text("RUNNING")
    click(page, "Cancel", "button")
    expect(page.locator("#status")).to_have_text("CANCELLED")


def test_the_page_follows_a_run_and_keeps_what_is_typed_until_the_signal_is_sent(page):
    run = flows.review.submit(1)
    page.goto(f"/runs/{run.id}")
    page.locator("#run-input summary").click()
    page.locator("#signal-verdict").fill('{"approved": "perhaps"}')
    switch_on(run, "drafted")
    expect(page.locator("#status")).to_have_text("WAITING")
    expect(page.locator("#run-input pre")).to_be_visible()
    expect(page.locator("#signal-verdict")).to_have_value('{"approved": "perhaps"}')
    click(page, "Send", "button")
    expect(page.get_by_role("alert")).to_contain_text("approved")
    click(page, "Go back")
    page.locator("#signal-verdict").fill('{"approved": true}')
    click(page, "Send", "button")
    expect(page.locator("#status")).to_have_text("COMPLETED")
    assert run.report().value is True


def test_a_person_says_whether_an_uncertain_write_happened(page):
    happened, lost = (ended(flows.pay.submit(cents)) for cents in (1, 2))
    page.goto(f"/runs/{happened.id}")
    click(page, "It happened")
    page.get_by_label("The value of charge").fill('"receipt 17"')
    click(page, "Replay", "button")
    expect(page.locator("#status")).to_have_text("COMPLETED")
    assert (happened.report().value, events(happened)) == ("receipt 17", ["charge"])

    page.goto(f"/runs/{lost.id}")
    click(page, "It did not")
    click(page, "Replay", "button")
    expect(page.locator("#status")).to_have_text("COMPLETED")
    assert (lost.report().value, events(lost)) == ("second try", ["charge", "charge"])


def test_a_person_rules_on_a_conflict(page):
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    run = flows.pricing.submit(
        [
            Evidence(artifact_id=source, claim="<b>price</b>", value=value, source=source, observed_at=noon)
            for source, value in (("shop", 40), ("blog", 35))
        ]
    )
    page.goto(f"/runs/{run.id}")
    expect(page.locator(".conflict")).to_contain_text("Conflict on <b>price</b>")
    expect(page.locator("#status")).to_have_text("WAITING")
    click(page.locator(".conflict tr", has_text="blog"), "Choose", "button")
    expect(page.locator("#status")).to_have_text("COMPLETED")
    assert run.report().value == {"<b>price</b>": 35}


def test_rounds_lead_to_child_runs_and_back(page):
    run = ended(flows.inquiry.submit(MARKUP))
    page.goto(f"/runs/{run.id}")
    expect(page.locator(".round")).to_have_count(2)
    expect(page.locator(".round").first).to_contain_text("REFUSED spy")
    expect(page.locator(".round").first).to_contain_text(MARKUP)
    click(page.locator(".round"), "scout")
    expect(page.locator("h1")).to_contain_text("scout")
    click(page, run.id)
    expect(page.locator("h1")).to_contain_text("inquiry")


def test_a_wide_map_is_one_node_and_its_failed_items_can_be_found(page):
    run = ended(flows.survey.submit(300))
    page.goto(f"/runs/{run.id}")
    expect(page.locator(".node")).to_have_count(4)
    expect(page.locator("[data-step=square]")).to_contain_text("297 of 300 ok")
    click(page.locator("#step-square"), "Failed items")
    expect(page.locator(".items td:first-child")).to_have_text(["n77", "n177", "n277"])
    expect(page.locator(".items")).to_contain_text("177 is unlucky")


def test_runs_and_tasks_link_to_each_other(page, flower, topic):
    run = ended(flows.order.submit(topic))
    page.goto(f"/runs/{run.id}")
    click(page, "Attempts in Tasks")
    expect(page.locator("#tasks-table tbody tr")).to_have_count(8)
    page.goto(f"/runs/{run.id}")
    click(page.locator("#timeline tr", has_text="confirm"), "task")
    expect(page.locator("#task-page")).to_contain_text("order.confirm")
    expect(page.locator("#task-page")).to_contain_text("FAILURE")
    click(page, "Open the run")
    expect(page.locator("#step-confirm")).to_be_in_viewport()


def test_users_text_stays_text(page, flower):
    failed, passed = (ended(flows.shout.options(key=f"{fail}{MARKUP}").submit(MARKUP, fail)) for fail in (True, False))
    letter = app.runs.detail(failed.id).dead_letters[0]
    for path in (
        "/runs?flow=shout",
        f"/runs/{failed.id}",
        f"/runs/{passed.id}",
        "/dead-letters?flow=shout",
        f"/dead-letters/replay?id={letter.id}",
        f"/task/{letter.error.id}",
    ):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.evaluate("window.injected") is None, path
    page.goto("/runs")
    page.get_by_label("Key or run id").fill(f"True{MARKUP}")
    click(page, "Filter", "button")
    expect(page.locator("#runs tbody a")).to_have_text([failed.id])
    expect(page.get_by_label("Key or run id")).to_have_value(f"True{MARKUP}")


def test_long_names_and_a_wide_flow_fit_the_window(page):
    run = ended(flows.wide.submit(1))
    for width in (1280, 420):
        page.set_viewport_size({"width": width, "height": 900})
        for path in (f"/runs/{run.id}", "/runs", "/flows", "/dead-letters"):
            page.goto(path)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    page.goto(f"/runs/{run.id}")
    spills = """[...document.querySelectorAll('.node')].filter(node =>
        [...node.querySelectorAll('text')].some(text =>
            text.getBBox().x + text.getBBox().width > node.querySelector('rect').getBBox().width)).length"""
    assert page.evaluate(spills) == 0


def test_everything_works_under_a_prefix_and_a_login(browser, cluster, topic):
    run = ended(flows.fragile.submit(topic))
    flows.fix(topic)
    login = {"username": "ann", "password": "open sesame"}
    with (
        Flower(cluster, "--url_prefix=/ops/jobs/", env={"FLOWER_BASIC_AUTH": "ann:open sesame"}) as flower,
        browser.new_context(http_credentials=login) as context,
    ):
        page, answers = context.new_page(), []
        page.on("response", lambda answer: answers.append((answer.url, answer.status)))
        page.goto(f"{flower.url}/tasks")
        for tab in ("Flows", "Runs", "Dead letters"):
            click(page, tab)
        click(page.locator("#letters tr", has_text=run.id), "Replay")
        click(page, "Replay 1", "button")
        expect(page.locator("#status")).to_have_text("COMPLETED")
    assert flower.url.endswith("/ops/jobs")
    assert [answer for answer in answers if not answer[0].startswith(flower.url) or answer[1] >= 400] == []
    assert [note.by for note in app.runs.detail(run.id).notes] == ["ann"]

"""The pages say only what is so: of old figures, of what a login may not see, and of what is gone."""
from playwright.sync_api import expect
from psycopg.types.json import Jsonb

from shop import BILLING, EMAILS, KEY, STREAM, TEXT
from waiting import wait_for

UNSEEN = "None that this login may see"


def stop_the_clock(tab):
    """The page then reads again only when the test lets time pass."""
    tab.page.clock.install(time="2031-01-01T00:00:00Z")
    tab.page.clock.pause_at("2031-01-02T00:00:00Z")
    return tab.page.clock


def test_figures_give_their_age_in_a_stall_and_are_soon_read_again_and_count_what_is_unrouted(db, shop, tab):
    def hold_next_reads(after_ms):
        held.clear()
        clock.run_for(after_ms)
        wait_for(lambda: tab.page.evaluate("true") and {"router", "unrouted", "groups", "alerts"} <= held.keys())

    clock, held, age = stop_the_clock(tab), {}, tab.page.locator("#age")
    expect(tab.visit("/").loaded().stat("Unrouted")).to_have_text("0")
    tab.page.route("**/read/*", lambda route: held.update({route.request.url.split("/")[-1]: route}))
    hold_next_reads(2000)
    expect(age).to_be_empty()
    clock.run_for(14000)
    expect(age).to_have_text("The faded figures are 16s old")
    expect(tab.main.locator(".old .lamp")).to_be_visible()

    db.produce(STREAM, 5000)
    db.run("BEGIN; SELECT walroute.produce('#1', '{}'); ROLLBACK")
    for route in list(held.values()):
        route.continue_()
    expect(tab.stat("Unrouted")).to_have_text("5,000")
    held.clear()
    clock.run_for(5000)
    wait_for(lambda: tab.page.evaluate("true") and "unrouted" in held)
    clock.run_for(30000)
    expect(tab.page.get_by_role("alert")).to_contain_text("The console does not answer")

    tab.page.unroute_all(behavior="ignoreErrors")
    for path in "/stream", "/group":
        expect(tab.visit(path, stream=STREAM, group=BILLING).stat("Unrouted")).to_have_text("5,000")
    expect(tab.visit("/streams").column("By name", "Unrouted")).to_have_text(["5,000"])
    clock.run_for(1000)
    expect(age).to_be_empty()


def test_the_charts_of_a_tab_that_was_hidden_are_read_as_soon_as_it_is_shown(tab):
    clock = stop_the_clock(tab)
    tab.visit("/", range="week").loaded()
    tab.page.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")
    clock.fast_forward("01:00:00")
    tab.page.evaluate("delete document.hidden")
    with tab.page.expect_request("**/read/samples"):
        clock.run_for(1000)


def test_a_login_that_sees_a_part_is_not_told_that_there_is_nothing(db, shop, login, start, open_tab, router):
    user = login("walroute_user")
    db.setup("theirs")
    db.call("grant_access", user, "monitor", "theirs")
    db.call("register_consumer", STREAM, "mine", ["nothing"])
    db.call("grant_access", user, "monitor", STREAM, "mine")
    db.routed()
    tab = open_tab(start(user=user)).visit("/")
    expect(tab.card("Alerts")).to_contain_text(UNSEEN)
    expect(tab.main.locator(".stats")).to_contain_text("Across 1 granted group")
    expect(tab.visit("/endpoints").main).to_contain_text(UNSEEN)
    expect(tab.visit("/group", stream=STREAM, group="mine").stat("Unrouted")).to_have_text("–")
    expect(tab.visit("/message", stream=STREAM, id=1).card("In each group")).to_contain_text("only what it has been granted")

    tab = open_tab(start(user=login("walroute_consumer"))).visit("/")
    expect(tab.card("Alerts")).to_contain_text("This login may not see alerts")


def test_open_pages_let_go_of_what_is_erased(db, shop, console, open_tab):
    message, stream = open_tab(console), open_tab(console)
    clocks = [stop_the_clock(tab) for tab in (message, stream)]
    expect(message.visit("/message", stream=STREAM, id=1).loaded().card("Payload")).to_contain_text(TEXT[:4])
    expect(stream.visit("/stream", stream=STREAM).rows("Messages")).to_have_count(8)
    db.call("erase", STREAM, message_key=KEY)
    db.produce(STREAM)
    for clock in clocks:
        clock.run_for(2000)
    expect(message.card("Payload")).to_contain_text("The stream does not have it")
    expect(message.card("Details")).to_have_count(0)
    expect(stream.column("Messages", "Id")).to_have_text(["8", "7"])


def test_times_in_reasons_are_in_the_browsers_zone(db, console, open_tab):
    db.setup("s", "g")
    db.call("produce", "s", {}, deliver_at="2100-01-01 00:00Z")
    db.call("route_now")
    tab = open_tab(console, timezone_id="Asia/Kolkata").visit("/message", stream="s", id=1)
    expect(tab.fate("g")).to_contain_text("held back until 2100-01-01 05:30:00+05:30.")


def test_a_fate_says_who_finished_it_and_offers_only_a_redelivery_that_would_arrive(db, tab):
    def told(id, group):
        fate = tab.visit("/message", stream="s", id=id).loaded().fate(group)
        return fate.locator("header :is(.badge, button)").all_text_contents()

    db.setup("s", "g")
    db.setup("out")
    db.call("register_junction", "j", ["s"])
    db.call("register_route", "j", "out", condition="input.payload <> '0'")
    left_out, erased = db.call("produce", "s", Jsonb(0)), db.call("produce", "s", {})
    old, head = [db.call("produce", "s", {}, message_key="k", compaction_rank=rank) for rank in (1, 2)]
    db.call("route_now")
    db.call("ack", db.receive("s", "g")[0].lease_id)
    db.call("erase", "s", [erased])
    assert told(left_out, "junction/j/out") == ["No copy", "Redeliver"]
    expect(tab.fate("junction/j/out")).not_to_contain_text("acknowledged")
    assert [told(id, "g") for id in (erased, old, head)] == [["Done"], ["Superseded"], ["Done", "Redeliver"]]


def test_a_trial_lists_as_takers_only_those_that_it_knows_of(db, shop, login, start, tab, open_tab):
    db.run("CREATE TYPE sale AS (n int)")
    db.setup("s")
    db.setup("out")
    db.call("register_schema", "s", "sale")
    db.call("register_consumer", "s", "large", filter="$.payload.n > 5")
    db.call("register_junction", "j", ["s"])
    db.call("register_route", "j", "out", assignments=["payload = to_jsonb(input)"], condition="input.n > 5")
    expect(tab.visit("/try", stream="s", version=1).rows("Might get it")).to_have_text(
        ["junction/j/outEvery keyThe route's condition", "largeEvery keyIts filter, since no payload was given"])
    expect(tab.card("Would get it")).to_contain_text("No group for certain")
    expect(tab.visit("/try", stream="s", version=1, payload='{"n": 6}').column("Would get it", "Group")).to_have_text(["large"])
    expect(tab.visit("/try", stream="s", version=1, payload='{"n": "6"}').card("Would get it")).to_contain_text(
        'That cannot be usedfield "n" must be a JSON number')

    db.call("grant_access", user := login("walroute_user"), "monitor", STREAM, EMAILS)
    tab = open_tab(start(user=user)).visit("/try", stream=STREAM, key="other", version=1)
    expect(tab.card("Would get it")).to_contain_text(UNSEEN)

"""The report as JUnit XML: a suite for each device, and a case for each check."""

from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from gpudiag.model.report import Report, Verdict
from gpudiag.model.result import Result, Status
from gpudiag.report import summary
from gpudiag.report.formats import Look
from gpudiag.report.page import printable

_TAGS = {Status.FAIL: "failure", Status.ERROR: "error", Status.SKIP: "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_VERDICT_TAGS = {Verdict.FAIL: "failure", Verdict.INCOMPLETE: "error"}


def render(report: Report, _look: Look) -> str:
    root, suites = Element("testsuites", name="gpudiag"), dict[str, Element]()
    names: Counter[str] = Counter()

    def case(place: str, classname: str, check: str, seconds: float) -> Element:
        if place not in suites:
            started = printable(report.started_at[:19])  # the schema allows no time zone
            suites[place] = SubElement(root, "testsuite", name=printable(place), timestamp=started)
        name = printable(f"{check} [{place}]")
        names[name] += 1
        name += f" #{names[name]}" if names[name] > 1 else ""
        about = {"classname": printable(classname), "name": name, "time": f"{seconds:.3f}"}
        return SubElement(suites[place], "testcase", about)

    named = report.nodes[1:] or report.totals is not None
    for node in report.nodes:  # a merged report keeps no passes, so add one for each sound node
        if node.verdict is Verdict.PASS:
            case(f"{node.id} host", "gpudiag.fleet", "fleet.node", 0)
    for result in report.results:
        place = (f"{result.node} " if named else "") + (result.device or "host")
        _fill(case(place, f"gpudiag.{result.family}", result.title, result.duration_s), result)
    # A blocked check is a skip and a missing GPU is no case at all, yet neither may look green.
    if (tag := _VERDICT_TAGS.get(report.verdict)) and root.find(f".//{tag}") is None:
        message = printable(summary.conclusion(report))
        SubElement(case("run", "gpudiag", "verdict", 0), tag, message=message, type=report.verdict)
    for element in (root, *suites.values()):
        cases = element.findall(".//testcase")
        element.set("tests", str(len(cases)))
        for attribute, counted in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{counted}"))))
        element.set("time", f"{sum(float(each.attrib['time']) for each in cases):.3f}")
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, "us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'


def _fill(case: Element, result: Result) -> None:
    lines = []
    for finding in result.findings:
        lines += [
            f"{summary.label(result)} {finding.code}: {finding.message}",
            f"Next: {finding.action}",
        ]
        lines += [f"Accepted: {finding.accepted}"] if finding.accepted else []
    lines += [f"Rerun: {result.rerun}"] if result.rerun else []
    text = "\n".join(map(printable, lines or [result.summary]))
    if result.status is Status.SKIP:
        SubElement(case, "skipped", message=printable(f"{result.skip_reason}: {result.summary}"))
    elif tag := _TAGS.get(result.status):
        code = printable(result.findings[0].code) if result.findings else tag
        SubElement(case, tag, message=printable(result.summary), type=code).text = text
    if result.status not in (Status.FAIL, Status.ERROR):
        SubElement(case, "system-out").text = text
    if result.output:
        SubElement(case, "system-err").text = "\n".join(map(printable, result.output.splitlines()))

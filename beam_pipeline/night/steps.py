"""One night, step by step. Each step looks at what is on the disk, so a night goes on where a killed one stopped."""

import dataclasses
import itertools
import json
import sys
from collections.abc import Sequence

import msgspec

from beam_pipeline.dataset import versions
from beam_pipeline.night import history, inbox, report
from beam_pipeline.night.commands import Commands
from beam_pipeline.night.history import NightRecord
from beam_pipeline.night.options import DEFAULT_SIZE, NightOptions
from beam_pipeline.night.state import Finding, Outcome, Verdict
from beam_pipeline.night.workspace import Workspace
from beam_pipeline.options import BuildOptions
from beam_pipeline.prediction.job import PREDICTIONS
from beam_pipeline.sources.read import saved_labels
from beam_pipeline.sources.recipe import recipe_file
from beam_pipeline.sources.settings import Settings
from shardmill import cli, storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Dataset

TOTAL_DROP = 2  # Times --max_drop. So far may the losses of all nights together take the model below the best one.


def run(workspace: Workspace, options: NightOptions) -> NightRecord:
    """Runs a whole night, and returns its record."""
    options = _completed(workspace, options)
    _check_are_apart(workspace, options)
    with workspace.held() as lock:
        workspace.prepare()
        nights = [*history.read(workspace), NightRecord()]

        def save() -> None:
            history.write(workspace, nights)
            report.write(workspace, nights)

        save()  # After a kill, the report says that this night did not finish.
        try:
            with workspace.log.open("w", encoding="utf-8") as log:
                _Night(workspace, options, Commands(log, lock, options.is_shown), nights).run()
        except (ShardmillError, OSError) as error:
            nights[-1].error = str(error)
            raise
        finally:
            save()
    return nights[-1]


def _completed(workspace: Workspace, options: NightOptions) -> NightOptions:
    """Returns the options with the inputs of the recipe, and with the usual size for a new dataset."""
    flags, previous = (
        BuildOptions.given({"recipe": options.recipe, "transform": "auto"}),
        versions.current(str(workspace.data)),
    )
    settings = Settings.of(options.inputs, str(workspace.data), flags, previous)
    inputs = options.inputs or [one for one in settings.inputs if one != str(workspace.labels)]
    is_sized = settings.options.size or (previous and not options.recipe)
    size = [] if is_sized else [f"--size={DEFAULT_SIZE}"]  # A later --size overrides it.
    recipe = [f"--recipe={options.recipe}"] if options.recipe else []
    inboxes, inbox_recipe = options.inbox, next((one for one in options.inbox if one.endswith((".yaml", ".yml"))), None)
    if inbox_recipe:
        inboxes = list(filter(None, recipe_file.load(storage.normalise(inbox_recipe)).inputs))
        if options.inbox[1:] or not inboxes:
            raise UsageError(f"--inbox={inbox_recipe} is a recipe. It must name its input, and be the only --inbox.")
    return dataclasses.replace(
        options,
        inputs=inputs,
        inbox=inboxes,
        inbox_recipe=inbox_recipe,
        build_flags=[*size, *recipe, *options.build_flags],
    )


def _check_are_apart(workspace: Workspace, options: NightOptions) -> None:
    inputs, inboxes = (list(map(storage.normalise, paths)) for paths in (options.inputs, options.inbox))
    for flag, paths in (("input", inputs), ("inbox", inboxes)):
        for path in paths:
            if f"{workspace.folder}/".startswith(f"{path}/"):
                raise UsageError(f"--workspace lies in --{flag}={path}, and would be read too. Give one outside it.")
    for path, inner in itertools.product(inputs, inboxes):
        if inner.startswith(f"{path}/"):
            raise UsageError(
                f"--inbox={inner} lies in --input={path}, so its images would be learnt from too, perhaps as a class "
                "of their own. Move it out of the input."
            )


class _Night:
    """It fills in the last of the `nights` as it goes."""

    def __init__(
        self, workspace: Workspace, options: NightOptions, commands: Commands, nights: list[NightRecord]
    ) -> None:
        self._workspace, self._options, self._commands = workspace, options, commands
        self._nights, self._record = nights, nights[-1]

    def run(self) -> None:
        workspace, record, may_accept = self._workspace, self._record, self._options.accept
        if (in_use := workspace.in_use) and workspace.has_run(in_use) and not workspace.has_whole_export(in_use):
            self._export(in_use)
        # A person accepts the model that they have looked at, and not whatever has arrived since.
        last = versions.current(str(workspace.data)) if may_accept else None
        if last and workspace.outcome(name := workspace.name_for(last)) == Outcome.REFUSED:
            self._publish(name, workspace.verdict(name), True)
            may_accept = False
        self._build()
        dataset = Dataset.open(workspace.data)  # The night keeps to this version, whatever is built meanwhile.
        record.model, record.records = workspace.name_for(dataset.manifest), dataset.manifest.records
        outcome, judged_by = workspace.outcome(record.model), workspace.verdict(record.model).max_drop
        if not outcome or (outcome == Outcome.REFUSED and judged_by not in (None, self._options.max_drop)):
            self._renew_model(record.model, dataset, may_accept)
        elif record.outcome == Outcome.UNFINISHED:
            record.outcome = Outcome.UNCHANGED
        if self._options.keep:
            workspace.prune(dataset.manifest.version, self._options.keep)
        if self._options.inbox and workspace.in_use:
            self._predict(workspace.in_use, self._options.inbox)

    def _build(self) -> None:
        workspace, inputs = self._workspace, list(self._options.inputs)
        saved_labels.copy_pictures(labels := str(workspace.labels), list(map(storage.normalise, self._options.inbox)))
        if saved_labels.at(labels) and labels not in map(storage.normalise, inputs):
            inputs.append(labels)
        places = [f"--output={workspace.data}", f"--corrections={workspace.corrections}"]
        words = [*(f"--input={one}" for one in inputs), *places, *self._options.build_flags]
        self._commands.run("beam_pipeline", "build", *words)

    def _renew_model(self, name: str, dataset: Dataset, may_accept: bool) -> None:
        workspace = self._workspace
        if not (workspace.has_run(name) and workspace.of_run(name, "metrics.json")):
            self._train(name, dataset)
        workspace.record(name, verdict := self._judge(name, dataset))
        if verdict.findings and not may_accept:
            workspace.record(name, msgspec.structs.replace(verdict, outcome=Outcome.REFUSED))
            self._note(name, Outcome.REFUSED, verdict)
        else:
            self._publish(name, verdict, is_accepted=bool(verdict.findings))

    def _train(self, name: str, dataset: Dataset) -> None:
        """Resumes an unfinished run, unless that was begun with other flags, as after a lack of memory."""
        flags = list(self._options.train_flags)
        earlier = [night.train_flags for night in self._nights if night.model == name and night.train_flags is not None]
        if earlier and earlier[-1] != flags:
            self._workspace.delete_run(name)
        self._record.train_flags = flags
        history.write(self._workspace, self._nights)
        self._run_trainer([name], "train", f"--data={dataset.folder}", f"--run={self._workspace.run(name)}", *flags)

    def _run_trainer(self, names: Sequence[str], *words: object, also_fine: int = 0) -> list[str]:
        """Runs a command on the runs with these names. If it blames one of them, the error says how a night goes on."""
        try:
            return self._commands.run("trainer", *words, also_fine=also_fine)
        except ShardmillError as error:
            for folder in map(self._workspace.run, names):
                if f"{folder}/" in str(error) or f"{folder} " in str(error):
                    raise ShardmillError(
                        f"{error}\nFor the nights to go on, delete {folder}. The newest version is then trained again "
                        "if need be. If that was the run of the model in use, the next model needs --accept."
                    ) from None
            raise

    def _judge(self, name: str, dataset: Dataset) -> Verdict:
        """A first model is held against itself, which shows whether it is of any use."""
        workspace, max_drop, old = self._workspace, self._options.max_drop, self._workspace.in_use
        verdict = Verdict(dataset.manifest.fingerprint, old, max_drop=max_drop)
        if problem := self._why_incomparable(old or name, dataset):
            verdict.findings.append(Finding("no_evidence", problem))
            return verdict
        words = workspace.run(old or name), workspace.run(name), f"--max_drop={max_drop}", "--json"
        lines = self._run_trainer(
            [old or name, name], "compare", *words, *self._options.device_flags, also_fine=cli.REFUSED
        )
        gate = json.loads(next(line for line in reversed(lines) if line.startswith("{")))["gate"]
        verdict.findings = msgspec.convert(gate["findings"], list[Finding])
        verdict.findings += [Finding("where", sentence) for sentence in gate.get("where", ())]
        verdict.total_drop = max(0, (workspace.verdict(old).total_drop if old else 0) + (gate["drop"] or 0))
        if verdict.total_drop > TOTAL_DROP * max_drop + 1e-9 and not verdict.findings:
            problem = (
                f"Small losses have added up. This model lies {verdict.total_drop:.3g} below the best one that has "
                f"been in use, and {TOTAL_DROP} times --max_drop allows {TOTAL_DROP * max_drop:.3g}."
            )
            verdict.findings.append(Finding("losses_added_up", problem))
        return verdict

    def _why_incomparable(self, old: str, dataset: Dataset) -> str:
        manifest, run = dataset.manifest, self._workspace.of_run(old, "run.json")
        if "eval" not in manifest.splits or not manifest.splits["eval"].records:
            return f"{dataset.folder} has no eval records, so nothing shows that its model is of use."
        if not (run and self._workspace.has_run(old)):
            return f"The run of the model in use is gone from {self._workspace.run(old)}, so it cannot be compared."
        if (target := run.get("target", "class")) != manifest.target:
            return f"The model in use has the target {target}, and the new one has {manifest.target}."
        return ""

    def _publish(self, name: str, verdict: Verdict, is_accepted: bool) -> None:
        if is_accepted:
            self._workspace.record(name, msgspec.structs.replace(verdict, is_accepted=True, total_drop=0))
        self._export(name)
        self._note(name, Outcome.ACCEPTED if is_accepted else Outcome.EXPORTED, verdict)

    def _export(self, name: str) -> None:
        workspace = self._workspace
        workspace.delete_export(name)  # One that is there may be of a run that has been trained again.
        places = f"--run={workspace.run(name)}", f"--output={workspace.model(name)}"
        self._run_trainer([name], "export", *places, *self._options.device_flags)
        workspace.put_in_use(name)

    def _note(self, name: str, outcome: Outcome, verdict: Verdict) -> None:
        record = self._record
        record.outcome, record.findings = outcome, [one.message for one in verdict.findings]
        record.metric, record.score = history.score_of(self._workspace, name)
        for line in [*(f"FAILED: {message}" for message in record.findings), f"The model {name} is {outcome}."]:
            self._commands.say(line)
        # These go out at once, so that cron mails them even if a later step fails.
        findings = "".join(f"\n  {message}" for message in record.findings)
        if outcome == Outcome.ACCEPTED:
            record.accepted = name
            print(f"Accepted the model {name}, which the gate refused:{findings}", file=sys.stderr)
        elif outcome == Outcome.REFUSED:
            in_use, page = self._workspace.in_use, self._workspace.report
            print(
                f"The model {name} is refused, so {f'{in_use} stays' if in_use else 'none is'} in use:{findings}\n"
                f"If the change was meant, run `shardmill night` once with --accept. Report: {page}",
                file=sys.stderr,
            )

    def _predict(self, name: str, inputs: Sequence[str]) -> None:
        workspace, file = self._workspace, self._workspace.predictions / PREDICTIONS
        if not (inputs := [one for one in inputs if not inbox.is_empty(storage.normalise(one))]):
            self._record.is_inbox_empty = True
            return self._commands.say("The inbox is empty.")
        before = inbox.predicted(file)
        words = [f"--model={workspace.model(name)}", f"--output={workspace.predictions}"]
        built = Dataset.open(workspace.data).manifest.options
        trained = workspace.of_run(name, "run.json").get("image_options", built)
        chosen = {
            "recipe": self._options.inbox_recipe,
            "date_order": built.get("date_order"),
            "transform": trained.get("transform"),
        }
        words += [f"--{flag}={value}" for flag, value in chosen.items() if value]
        words += [
            *(f"--input={one}" for one in inputs),
            f"--labelled={workspace.data}",
            f"--labelled={workspace.labels}",
        ]
        self._commands.run("beam_pipeline", "predict", *words)
        self._record.arrivals = inbox.arrivals(before, inbox.predicted(file))

"""Prints an evaluation."""

from sparring.cli import output
from sparring.training.evaluation.evaluate import Estimate, Evaluation, headline, with_interval

_FAULTS = ("Unparsable", "Syntax errors", "Cut")


def _estimate(found: Estimate) -> str:
    return f"{found.rate:.1%} ({100 * found.ci95[0]:.0f} to {100 * found.ci95[1]:.0f})"


def _short_name(policy: str) -> str:
    """An agent's whole command would not fit a table."""
    return policy.split()[0] if policy.startswith("agent:") else policy


def print_evaluation(result: Evaluation) -> None:
    scored = [episode for episode in result.episodes if episode.scored]
    for title, wanted in (("A success", True), ("A failure", False)):
        examples = (e for e in scored if e.success.get(result.role, False) == wanted)
        if episode := next(examples, None):
            options = episode.options
            place = f"line {options['line']}" if "line" in options else f"seed {options['seed']}"
            output.say(f"{title}: {episode.task_id}, {place}", "bold underline")
            output.print_episode(episode)
            output.say()
    output.print_table(
        ["Role", "Policy", "Success (95% interval)", "Mean return", *_FAULTS],
        (
            [
                role,
                _short_name(result.policies[role]["policy"]),
                with_interval(score),
                f"{score.mean_return:+.3f}",
                f"{score.unparsable_rate:.1%}",
                f"{score.syntax_error_rate:.1%}",
                f"{score.cut_rate:.1%}",
            ]
            for role, score in result.roles.items()
        ),
    )
    output.say()
    output.print_table(
        ["Source", "Episodes", f"Success of the {result.role}"],
        ([source, score.n, with_interval(score)] for source, score in result.by_source.items()),
    )
    if result.pass_at_k:
        output.say()
        output.print_table(
            ["k", "pass@k: any of k succeeds", "pass^k: all of k succeed"],
            (
                [k, _estimate(one), _estimate(result.pass_all_k[k])]
                for k, one in result.pass_at_k.items()
            ),
        )
    if result.metrics:
        output.say()
        output.print_table(["Metric", "Mean"], ([n, f"{v:.2f}"] for n, v in result.metrics.items()))
    output.say(
        f"\n{result.n} episodes on {result.tasks} {result.split} tasks, with a mean of "
        f"{result.mean_steps:.2f} steps. Unscored: {result.unscored}."
    )
    if used := result.tokens:
        output.say(f"Tokens: {used.prompt:,} read and {used.completion:,} written.")
    if result.cut_rate:
        output.say(
            f"{result.cut_rate:.1%} of the replies were cut, and were graded as they stood. "
            "--max-tokens raises their token budget."
        )
    if result.context_full:
        output.say(f"{result.context_full} episodes filled the model's context, and were lost.")
    output.say(headline(result), "bold")

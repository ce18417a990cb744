"""Definitions of terms, shown as tooltips and as a list."""

from markupsafe import Markup

from idealobs.dashboard.views.html import render_tag

TERMS = {
    "AUC": "The area under the ROC curve: the chance that a case with the signal outscores one without.",
    "95% interval": "Where the value would lie with endless cases, 19 times in 20.",
    "Pairs": "A pair is one case with the signal and one without.",
    "Arm": "One system, seen by one observer with one database.",
    "Observer": "What turns an image into a score. The ideal observer's score is the log likelihood ratio, "
    "ln L, and no observer has a higher AUC.",
    "Protocol": "How the observer's database is chosen. Held out lacks the patient, and bounds the AUC from "
    "below; matched holds the patient, and bounds it from above; pooled is a random subset. "
    "Population needs no database: it integrates over every possible patient.",
    "Anatomies": "The number of anatomies in the observer's database.",
    "Bound": "Where the ideal AUC is not known exactly, the arms between whose AUCs it lies. The lower "
    "bound is the best of held out and the linear observers.",
    "Sharper AUC": "A more precise estimate of the AUC, which holds only for a true likelihood ratio.",
    "Efficiency": "The observer's squared detectability, as a fraction of the ideal observer's. It is given "
    "only where the ideal AUC is exact or tightly bounded.",
    "Flagged scores": "Scores that their method does not vouch for. They still count in the AUC.",
    "Verdict": "Whether the ideal observer's scores pass every check that applies to them. A mismatched "
    "observer's model did not make the images, so its AUC can be far below the ideal.",
    "FWHM": "The full width at half maximum of the system's blur, 10 cm from the collimator.",
    "Dose ratio": "The dose at which a design equals the reference, as a multiple of the reference's dose.",
    "z": "How far a check lies from its expected value, in standard errors.",
    "Split R-hat": "Compares the parts of a chain. Near 1 they agree; above about 1.1 it has not mixed.",
    "Effective sample size": "The number of independent draws that the chain is worth.",
    "Acceptance": "The fraction of proposed moves that the chain took.",
}


def render_term(name: str) -> str:
    """Return `name`, with its definition as a tooltip if it is in `TERMS`."""
    return render_tag("abbr", name, title=TERMS[name]) if name in TERMS else name


def render_glossary() -> Markup:
    """Return all of `TERMS` as a collapsible list, for keyboard and touch users."""
    entries = (
        render_tag(name, text)
        for pair in TERMS.items()
        for name, text in zip(("dt", "dd"), pair, strict=True)
    )
    return render_tag("details", render_tag("summary", "Terms"), render_tag("dl", *entries))

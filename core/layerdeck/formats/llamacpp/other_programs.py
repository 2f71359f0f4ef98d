"""Flags that llama-server refuses, since they belong to llama.cpp's other programs or to a fork."""

from typing import NamedTuple

IK, TOOLS = "ik_llama.cpp", "llama.cpp's other programs"


class Foreign(NamedTuple):
    program: str
    values: int  # how many words follow it


def _rows(program: str, values: int, spellings: str) -> dict[str, Foreign]:
    return dict.fromkeys(spellings.split(), Foreign(program, values))


FOREIGN = {
    **_rows(
        TOOLS,
        0,
        """--display-prompt --no-display-prompt --show-timings --no-show-timings -st --single-turn
        -mli --multiline-input --simple-io --prompt-cache-all --prompt-cache-ro -cnv --conversation
        -no-cnv --no-conversation -i --interactive -if --interactive-first --in-prefix-bos
        --hellaswag --winogrande --multiple-choice --kl-divergence --process-output --nextn --ppl
        --no-ppl --show-statistics --parse-special -pps -tgs""",
    ),
    **_rows(
        TOOLS,
        1,
        """-p --prompt -f --file -bf --binary-file --server-base -co --color -sys --system-prompt
        -sysf --system-prompt-file --image --audio --video -o --output --output-file -ptc
        --print-token-count --prompt-cache --in-prefix --in-suffix -gan --grp-attn-n -gaw
        --grp-attn-w --chunks --hellaswag-tasks --winogrande-tasks --multiple-choice-tasks
        --save-all-logits --kl-divergence-base --ppl-stride --ppl-output-type --in-file -ofreq
        --output-frequency --output-format --save-frequency --chunk --from-chunk -npp -ntg -npl
        -fitp --fit-print""",
    ),
    **_rows(
        IK,
        0,
        """-fmoe --fused-moe -no-fmoe --no-fused-moe -rtr --run-time-repack -muge -mqkv -ger -no-fa
        -wb --warmup-batch -ooae -no-ooae -thp""",
    ),
    **_rows(
        IK,
        1,
        """-mla --mla-use -amb --attention-max-batch -ser --smart-expert-reduction -gfm --fit-margin
        -ctk-first -ctk-last -ctv-first -ctv-last""",
    ),
}


def program_of(word: str) -> str:
    """Empty for a flag that llama-server has, or that we don't know."""
    return FOREIGN[word].program if word in FOREIGN else ""

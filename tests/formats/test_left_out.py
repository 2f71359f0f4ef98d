"""What an import drops, guesses or limits stays with the plan, and keeps it from being green."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.units import GIB, MIB
from layerdeck.cli import execute
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.formats.importing import read_import
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.parse import Flags, parse_flags
from layerdeck.formats.llamacpp.repairs import left_out
from layerdeck.formats.targets.registry import FORMATS
from layerdeck.hardware.machine import Origin, described, parse_device
from layerdeck.hardware.profiles import load_profile, save_profile
from layerdeck.library.sources import open_plan
from layerdeck.plan.file import plan_to_text, save_plan
from layerdeck.plan.remap import with_every_card, with_machine, with_model
from layerdeck.workflows.assemble import Request, assemble
from layerdeck.workflows.rules import apply_rules
from support.planning import planned, sample

MACHINE = ["CUDA0=14GiB", "CPU=64GiB"]
RUN = "llama-server -m a.gguf -ngl 99"
UNIT = "[Service]\n{}\nExecStart=" + RUN + " --no-mmap -ncmoe 24 -c 4096"
COMPOSE = (
    "services:\n  a:\n    image: x/llama.cpp:server\n    {}\n"
    "    command: -m a.gguf -ngl 99 --no-mmap -ncmoe 24 -c 4096 "
)
DOCKER = "docker run {} x/llama.cpp:server -m a.gguf -ngl 99 --no-mmap -ncmoe 24 -c 4096"
POD = "kind: Pod\nspec:\n  containers:\n  - image: x\n    args: [-m, a.gguf, -ngl, 99]\n    {}\n"
BRANCH = 'N=8192\nif [ "$1" = long ]; then N=131072; fi\n'
PYTHON = "from llama_cpp import Llama\nLlama('a.gguf', {})"


def read(text):
    (candidate,) = read_import(text)
    return candidate.flags


def imported(text, typed="", source="sample:gpt-oss-20b", **others):
    machine = described(map(parse_device, MACHINE))
    return assemble(Request(source, read(text), parse_flags(typed.split()), machine, **others)).plan


def report(capsys, tmp_path, text, *typed):
    (tmp_path / "text").write_text(text)
    devices = [word for device in MACHINE for word in ("--device", device)]
    origin = ["--from", str(tmp_path / "text")]
    execute(["plan", "sample:gpt-oss-20b", *origin, *devices, "--json", "--", *typed])
    return json.loads(capsys.readouterr().out)


DROPPED = [
    (f'{RUN} --mmproj "$(ls p*)"', "--mmproj"),
    (f"{RUN} -md $(find . -name d)", "--model-draft"),
    (f"UB=$(cat ub)\n{RUN} -ub $UB", "--ubatch-size"),
    (f"{RUN} --ctx-size=$CTX", "--ctx-size"),
    (f"{RUN} $EXTRA_ARGS", "$EXTRA_ARGS"),
    (f"{RUN} --jinja $EXTRA_ARGS", "$EXTRA_ARGS"),
    (f"{RUN} --rpc $HOSTS", "--rpc"),
    ("./start.sh -m a.gguf -ngl 99", "start.sh"),
    (COMPOSE.format("entrypoint: /start.sh"), "start.sh"),
    ("$SERVER -m a.gguf -ngl 99", "$SERVER"),
    (f"$WRAPPER {RUN}", "What came before"),
    ("services:\n  a:\n    image: x/llama.cpp:server\n    command: ${ALL}", "${ALL}"),
    (f"{BRANCH}{RUN} -c $N", "--ctx-size is a guess"),
    (f"{BRANCH}{RUN} -c $((N * 2))", "--ctx-size is a guess"),
    (f"{BRANCH}{RUN} --port $N -c $N", "--ctx-size is a guess"),
    (f"{BRANCH}A=(-c $N)\n{RUN} ${{A[@]}}", "--ctx-size is a guess"),
    (f'{BRANCH}A="-c $N"\n{RUN} $A', "N depends on a branch"),
    (f"N=1\nif a; then if b; then N=2; fi; fi\n{RUN} -np $N", "--parallel is a guess"),
    (f'A=""\nif x; then A=--swa-full; fi\n{RUN} --port 80 $A', "A depends on a branch"),
    (f'A=""\nif x; then A="--jinja $MORE"; fi\n{RUN} $A', "A depends on a branch"),
    (f'A=""\nfor f in $X; do A="$A --lora $f"; done\n{RUN} $A', "loop"),
    (f"if x; then export LLAMA_ARG_UBATCH=64; fi\n{RUN}", "--ubatch-size"),
    (f"@echo off\nset C=1\n:big\nset C=2\n{RUN} -c %C%", "--ctx-size is a guess"),
    (f"$c = 1\nif ($s) {{ $c = 2 }}\n{RUN} -c $c", "--ctx-size is a guess"),
    (f"LLAMA_ARG_CTX_SIZE=$C {RUN}", "--ctx-size"),
    (f"CUDA_VISIBLE_DEVICES=$(pick) {RUN}", "CUDA_VISIBLE_DEVICES"),
    (f"source /etc/llama.env\n{RUN}", "/etc/llama.env"),
    (f"@echo off\ncall settings.bat\n{RUN}", "settings.bat"),
    (f"{RUN} -ot exps=CPU,...", "--override-tensor"),
    (f"{RUN} --gpt-oss-20b-default", "--gpt-oss-20b-default"),
    (f"apptainer exec --memory 2G x.sif {RUN}", "What came before"),
    (f"systemd-run -p EnvironmentFile=/e {RUN}", "systemd-run"),
    (UNIT.format("EnvironmentFile=-/etc/llama"), "/etc/llama"),
    (UNIT.format("") + " $OPTIONS", "$OPTIONS"),
    (UNIT.format("MemoryMax=50%"), "MemoryMax=50%"),
    (UNIT.format("MemoryMax=2gb"), "MemoryMax=2gb"),
    (DOCKER.format("--env-file a.env"), "a.env"),
    (DOCKER.format("-e LLAMA_ARG_UBATCH"), "--ubatch-size"),
    (DOCKER.format("--memory $MOST"), "--memory=$MOST"),
    (BRANCH + DOCKER.format("-m ${N}m"), "N depends on a branch"),
    (DOCKER.format("$OPTIONS"), "$OPTIONS"),
    (COMPOSE.format("env_file: a.env"), "env_file"),
    (COMPOSE.format("extends: base"), "extends"),
    (COMPOSE.format("environment: [LLAMA_ARG_UBATCH]"), "--ubatch-size"),
    (COMPOSE.format("environment: {LLAMA_ARG_UBATCH: }"), "--ubatch-size"),
    (COMPOSE.format("mem_limit: ${MOST}"), "mem_limit=${MOST}"),
    (COMPOSE.format("") + "-ub ${UB}", "--ubatch-size"),
    (COMPOSE.format("") + "${MORE}", "${MORE}"),
    (COMPOSE.format("""entrypoint: [sh, -c, 'shift; llama-server -c 9 "$$@"', --]"""), "its arg"),
    (f"models:\n  a:\n    cmd: {RUN} ${{env.MORE}}", "${env.MORE}"),
    (POD.format("envFrom: [x]"), "elsewhere"),
    (POD.format("resources: {limits: {memory: 2Gi}}\n  - image: sidecar"), "2Gi"),
    ('{ f = [ "-m" "a.gguf" "-ngl" "7" ] ++ cfg.more; }', "cfg.more"),
    ('{ f = [ "-m" "a.gguf" ] ++ lib.optionals big [ "-c" "2048" ]; }', "condition"),
    ("llama-bench -m a.gguf -ncmoe 20,10", "--n-cpu-moe"),
    ("llama-bench -m a.gguf -d 0,65536", "--ctx-size"),
    ("ik_llama.cpp/llama-server -m a.gguf -ctk q6_0", "--cache-type-k"),
    ("koboldcpp --model a.gguf --sdmodel b.safetensors", "--sdmodel"),
    ("koboldcpp --model a.gguf --an-option-of-next-year", "--an-option-of-next-year"),
    ('{"model_param": "a.gguf", "whispermodel": "w.bin"}', "whispermodel"),
    ('{"ModelPath": "a.gguf", "Embeddings": true}', "Embeddings"),
    ("python -m llama_cpp.server --model a.gguf --cache true", "--cache"),
    (PYTHON.format("logits_all=True"), "logits_all"),
    (PYTHON.format("n_ctx=choose()"), "--ctx-size"),
    (PYTHON.format("**options"), "**"),
]


@pytest.mark.parametrize(("text", "named"), DROPPED)
def test_what_could_change_memory_is_named_once(text, named):
    (part,) = imported(text).left_out
    assert named in part
    assert not part.endswith(".") and ". " not in part.replace("find . ", "")


@pytest.mark.parametrize(
    "text",
    [
        f"$ sudo -E nice -n 5 {RUN} –c 4k --port=80 -fa --host 0.0.0.0 --no-mmap",
        f"{RUN} --port $(free-port) -t $(nproc) --api-key $KEY",
        f"{BRANCH}{RUN} --port $N",
        f"{BRANCH}echo $N\n{RUN}",
        f'A=(-c 9)\nif x; then A+=(--api-key "$K" --metrics); fi\n{RUN} "${{A[@]}}"',
        f"if x; then export LLAMA_API_KEY=k; fi\n{RUN}",
        f"OMP_NUM_THREADS=$(nproc) LD_LIBRARY_PATH=$LIB HF_TOKEN=$T {RUN}",
        f'source venv/bin/activate\n{RUN} -c ${{CTX:-4096}} "$@"',
        DOCKER.format("-dp 80:80 -e TZ -e HF_TOKEN -v ./m:/models"),
        COMPOSE.format("environment: ['TZ=${TZ}', HF_TOKEN]") + "--port ${PORT}",
        f"models:\n  a:\n    cmd: {RUN} --port ${{PORT}}\n  b:\n    cmd: vllm serve x",
        "llama-bench -m a.gguf -r 3 -o md -t 4,8",
        "koboldcpp --model a.gguf --quiet --launch",
        PYTHON.format("verbose=False, seed=1, chat_format='x', n_threads=count()"),
        '{"ModelPath": "a.gguf", "PoolingType": -1, "Embeddings": false, "YarnBetaFast": 1}',
    ],
)
def test_what_takes_no_memory_leaves_nothing_out(text):
    assert imported(text).left_out == ()


def test_every_flag_that_takes_memory_is_named_if_its_value_is_computed():
    for flag in flags.TABLE:
        if flag.values == 1 and flags.Effect.MEMORY in flag.effects:
            (part,) = left_out(read(f"llama-server {flag.long} $(x) --jinja").repairs)
            assert part.startswith(f"{flag.long} ")


def test_a_repair_counts_unless_its_reader_says_otherwise(tiny):
    layer = Flags(repairs=["A reader of next year dropped this."])
    plan = apply_flags([layer], tiny, described([])).plan
    assert plan.left_out == ("A reader of next year dropped this",)


@pytest.mark.parametrize("name", FORMATS)
def test_our_own_exports_leave_nothing_out(name):
    text = FORMATS[name].write(planned("gpt-oss-20b", flags="-ncmoe 4")).text
    assert {left_out(candidate.flags.repairs) for candidate in read_import(text)} == {()}


def test_a_flood_of_unknowns_is_cut_short():
    parts = imported(RUN + "".join(f" $V{number}" for number in range(500))).left_out
    assert len(parts) == 21
    with pytest.raises(InputError, match="values that the text doesn't give"):
        read(RUN + "".join(f" $V{number}" for number in range(1001)))


def test_a_key_in_a_branch_is_not_stored():
    plan = imported(f'A="-c 9"\nif x; then A="-c 99 --api-key hunter2"; fi\n{RUN} $A')
    assert plan.left_out and "hunter2" not in plan_to_text(plan)


def test_a_later_flag_settles_its_own_part_alone(tmp_path):
    text = f"{BRANCH}{RUN} -c $N -ub $(cat ub) -ncmoe $X $MORE"
    assert len(imported(text).left_out) == 4
    (part,) = imported(text, "--ctx-size 8192 -ub 64 --n-cpu-moe 2").left_out
    assert "$MORE" in part
    save_plan(imported(text), tmp_path / "plan.toml")
    reopened = assemble(Request(str(tmp_path / "plan.toml"), typed=parse_flags(["-c", "9"])))
    assert len(reopened.plan.left_out) == 3


def test_a_stand_in_counts_until_a_model_is_chosen(tiny):
    text = "llama-server -m /x/gpt-oss-20b-F16.gguf"
    plan = imported(text, source="", stand_ins=True)
    assert ["stands for it" in part for part in plan.left_out] == [True]
    assert with_model(plan, tiny).plan.left_out == ()
    assert imported(text, stand_ins=True).left_out == ()
    assert imported("llama-server -m $(ls) -c 9").left_out == ()
    same = f"llama-server -m /x/{Path(sample('gpt-oss-20b').path).name}"
    assert imported(same, source="", stand_ins=True).left_out == ()


def test_a_stored_flag_that_cannot_be_used_is_left_out(tmp_path):
    save_plan(replace(planned("gpt-oss-20b"), passthrough=("-ub", "many")), tmp_path / "plan.toml")
    (part,) = open_plan(tmp_path / "plan.toml")[0].left_out
    assert part.startswith("--ubatch-size ")


LIMITED = [
    (COMPOSE.format("mem_limit: 2g"), 2 * GIB),
    (COMPOSE.format("mem_limit: 2147483648"), 2 * GIB),
    (COMPOSE.format("mem_limit: ${MOST:-1.5GB}"), 1536 * MIB),
    (COMPOSE.format("mem_limit: 3g\n    deploy: {resources: {limits: {memory: 2048M}}}"), 2 * GIB),
    (DOCKER.format("--memory 2g"), 2 * GIB),
    (DOCKER.format("--memory=2G"), 2 * GIB),
    (DOCKER.format("-m 2048m"), 2 * GIB),
    (DOCKER.format("-m2g").replace("docker", "podman"), 2 * GIB),
    (f"models:\n  a:\n    cmd: {DOCKER.format('-m 2g')}", 2 * GIB),
    (UNIT.format("MemoryMax=2G"), 2 * GIB),
    (UNIT.format("MemoryLimit=2048M"), 2 * GIB),
    (UNIT.format("MemoryMax=1G\nMemoryMax=3G\nMemoryHigh=2G"), 2 * GIB),
    (f"systemd-run --user --scope -p MemoryMax=2G {RUN}", 2 * GIB),
    (f"systemd-run --property=MemoryHigh=2G {RUN}", 2 * GIB),
    ("[Container]\nImage=x/llama.cpp\nExec=-m a.gguf\nMemory=2g", 2 * GIB),
    ("[Container]\nImage=x/llama.cpp\nExec=-m a.gguf\nPodmanArgs=--memory 2g", 2 * GIB),
    (POD.format("resources: {requests: {memory: 1Gi}, limits: {cpu: 2, memory: 2Gi}}"), 2 * GIB),
    (POD.format("resources:\n      limits:\n        memory: '2G' # decimal"), 2 * 10**9),
    ('{ f = [ "-m" "a.gguf" "-ngl" "7" ]; serviceConfig.MemoryMax = "2G"; }', 2 * GIB),
    (DOCKER.format("--memory 0 --memory-swap 1g"), None),
    (UNIT.format("MemoryMax=infinity"), None),
    (UNIT.format("MemoryMax=2G\nMemoryMax=\n#MemoryHigh=1G"), None),
    (POD.format("resources:\n      limits:\n        cpu: 2\n      requests: {memory: 1Gi}"), None),
]


@pytest.mark.parametrize(("text", "limit"), LIMITED)
def test_a_memory_limit_is_read_in_its_programs_units(text, limit):
    plan = imported(text)
    assert (plan.memory_limit, plan.left_out) == (limit, ())


def test_the_limit_of_a_pod_holds_for_the_config_that_it_mounts():
    config = (Path(__file__).with_name("launchers") / "k8s-configmap.yaml").read_text()
    assert read(f"{config}\n---\nlimits:\n  memory: 2Gi\n").memory_limit == 2 * GIB


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f"{RUN} -dev CUDA0,CUDA1", "CUDA1"),
        (f"{RUN} --rpc 127.0.0.1:1", "RPC0"),
        (f"GGML_HEXAGON_DEVICES=1 {RUN} -dev HTP0", "HTP0"),
    ],
)
def test_a_device_that_only_the_text_names_is_assumed_until_it_has_a_size(text, name):
    plan = imported(text, stand_ins=True)
    device = plan.machine[name]
    assert device.origin is Origin.ASSUMED
    again = assemble(Request(plan.model.source, read(text), machine=plan.machine, stand_ins=True))
    assert again.plan.machine[name] == device
    with_size = with_machine(plan, plan.machine.with_device(replace(device, capacity=GIB))).plan
    assert with_size.machine[name].origin is Origin.VIRTUAL


def test_an_assumed_rpc_server_is_asked_its_size_once_the_user_connects():
    with closing(LoopbackServers()) as servers:
        text = f"{RUN} --rpc {servers.serve(1)[0]}"
        guess = imported(text)
        request = Request(guess.model.source, read(text), machine=guess.machine, connect=True)
        found = assemble(request).plan.machine["RPC0"]
    assert found.origin is Origin.REMOTE and found.capacity != guess.machine["RPC0"].capacity


def test_all_three_outlast_files_and_edits(tmp_path):
    plan = imported(DOCKER.format("-m 2g") + " -dev CUDA0,CUDA1 $MORE", stand_ins=True)
    save_plan(plan, tmp_path / "plan.toml")
    save_profile(replace(plan.machine, name="Rig"))
    for later in (
        open_plan(tmp_path / "plan.toml")[0],
        with_machine(plan, load_profile("Rig")).plan,
        with_every_card(plan),
        apply_rules(plan, parse_flags(["-ot", "exps=CPU"]).overrides),
        apply_flags([parse_flags(["-ngl", "3"])], plan.model, plan.machine, plan).plan,
    ):
        assert (later.left_out, later.memory_limit) == (plan.left_out, 2 * GIB)
        assert later.left_out and later.machine["CUDA1"].origin is Origin.ASSUMED


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (f"{RUN} -c 4096 --port $(free-port)", "fits"),
        (f'{RUN} -c 4096 --mmproj "$(ls p*)" -md $(find . -name d)', "unknown"),
        (f"UB=$(cat ub)\n{RUN} -c 4096 -ub $UB", "unknown"),
        (f"{BRANCH}{RUN} -c $N", "unknown"),
        (f"{RUN} -c 4096 $EXTRA_ARGS", "unknown"),
        (UNIT.format("EnvironmentFile=/etc/llama"), "unknown"),
        (f"{RUN} -c 4096 --some-new-cache-mib 9000", "unknown"),
        (f"{RUN} -c 4096 --rpc 127.0.0.1:1", "unknown"),
        (COMPOSE.format("mem_limit: 2g"), "over"),
        (COMPOSE.format("mem_limit: 32g"), "fits"),
        (DOCKER.format("--memory 2g"), "over"),
        (UNIT.format("MemoryMax=2G"), "over"),
        (UNIT.format("MemoryMax=90%"), "unknown"),
    ],
)
def test_the_commands_verdict(capsys, tmp_path, text, verdict):
    assert report(capsys, tmp_path, text)["verdict"] == verdict


@pytest.mark.parametrize(("context", "verdict"), [("8192", "fits"), ("131072", "over")])
def test_the_verdict_once_the_flag_is_given(capsys, tmp_path, context, verdict):
    told = report(capsys, tmp_path, f"{BRANCH}{RUN} -c $N", "-c", context)
    assert told["verdict"] == verdict
    assert not any("is a guess" in note["text"] for note in told["notes"])


@pytest.mark.parametrize("comment", ["// mine", "# mine", "/* it's\n mine */"])
@pytest.mark.parametrize(
    "text",
    [
        '@\n{"model_param": "http://x/#a.gguf", @\n"contextsize": 512,}\n@',
        '@\n{\n@\n"ModelPath": "http://x/#a.gguf", "ContextSize": 512, @\n}',
        '@\n["-m", "http://x/#a.gguf", @\n"-c", 512,]',
    ],
)
def test_json_may_have_comments_and_a_trailing_comma(text, comment):
    found = read(text.replace("@", comment))
    assert (found.model, found.settings["context"]) == ("http://x/#a.gguf", 512)


def test_broken_json_under_a_comment_is_named_with_its_line():
    with pytest.raises(InputError, match=r"LLamaSharp file is not valid JSON.*line 4"):
        read('/* a\nb */\n{"ModelPath": "a.gguf"\n"ContextSize": 1}')

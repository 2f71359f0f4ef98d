# PyInstaller's recipe. bundle.py runs it, once it has unpacked the engine's libraries.
import sys
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files

sys.path.insert(0, SPECPATH)
import contents
import desktop
import notices
from layerdeck import __version__

work = Path(workpath).parent
analysis = Analysis(
    [str(Path(SPECPATH, "frozen_main.py"))],
    binaries=[(str(path), "llama_cpp/lib") for path in (work / "engine").iterdir()],
    datas=collect_data_files("layerdeck_resources"),
    hiddenimports=contents.own_modules(),
    excludes=contents.UNUSED_MODULES,
)
binaries, datas = contents.trim(analysis.binaries, analysis.datas)

beside = desktop.prepare(work / "beside")
notices.collect([*analysis.pure, *binaries, *datas], beside / "licenses")
icon = desktop.program_icon(work)

modules = PYZ(analysis.pure)
# Qt's start-up hook would load Qt into every command and helper.
without_qt = [script for script in analysis.scripts if script[0] != "pyi_rth_pyside6"]
programs = [
    EXE(modules, without_qt, name="layerdeck", console=True, icon=icon, exclude_binaries=True),
    EXE(
        modules,
        analysis.scripts,
        name="layerdeck-gui",
        console=False,
        icon=icon,
        exclude_binaries=True,
    ),
]
folder = COLLECT(*programs, binaries, datas, name="layerdeck")
if sys.platform == "darwin":
    BUNDLE(
        folder,
        Tree(str(beside)),
        name="Layerdeck.app",
        icon=icon,
        version=__version__,
        bundle_identifier=desktop.IDENTIFIER,
        info_plist={"CFBundleExecutable": "layerdeck-gui", "LSBackgroundOnly": False},
    )

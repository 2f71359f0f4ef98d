#!/bin/sh
# Puts this bundle, where it lies now, in your applications menu and its commands in ~/.local/bin.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
data=${XDG_DATA_HOME:-$HOME/.local/share}
bin=$HOME/.local/bin

mkdir -p "$data" "$bin"
cp -R "$here/share/." "$data"
ln -sf "$here/layerdeck" "$here/layerdeck-gui" "$bin"
# A menu's PATH may lack ~/.local/bin.
{
    grep -v '^Exec=' "$here/share/applications/layerdeck.desktop"
    printf 'Exec="%s" %%f\n' "$bin/layerdeck-gui"
} >"$data/applications/layerdeck.desktop"
echo "Layerdeck is in your menu, and its commands are in $bin."

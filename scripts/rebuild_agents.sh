#!/bin/sh
# Rebuilds the pretrained agents, judges and photo features with the project's own commands.
# usage, from the repository's root: rebuild_agents.sh PHOTOS [COMPONENT...]
set -eu
photos=$1
shift
runs=runs/rebuild-$$

# build_agent DESTINATION FILES SETTING...: runs refgame, and copies some files of its run, with weights in half precision
build_agent() {
    destination=$1 files=$2
    shift 2
    out=$runs/$component
    refgame "$@" "out=$out"
    mkdir -p "$destination"
    (cd "$out" && tar c $files) | tar x -C "$destination"
    python scripts/halve_weights.py "$destination"
}

colors=agents/weights/colors images=agents/weights/images tangrams=agents/weights/tangrams grids=agents/weights/grids
grid_components="grids-l0 grids-s0 grids-best grids-judge grids-tuned"
tangram_components="shapes tangrams-best tangrams-s0 tangrams-judge tangrams-tuned"
for component in ${*:-l0 s0 blends judges best tuned dan images-best siglip images-tuned $tangram_components $grid_components}; do
    case $component in
    l0) build_agent $colors/l0 'listener.*' task=train model=l0 ;;
    s0) build_agent $colors/s0 'speaker.*' task=train model=s0 && cp "$out/word_colors.json" $colors ;;
    blends) build_agent $colors blends.json task=train model=blends ;;
    judges) build_agent $colors/judges '*/listener.*' task=train model=judges ;;
    best) build_agent $colors/best 'listener.*' task=train model=best ;;
    tuned) build_agent $colors/tuned 'speaker.*' task=finetune reward_function=refgame.baselines.colors.truthful.reward ;;
    dan) build_agent $images/dan 'speaker.*' game=images task=train model=dan "photos=$photos" && cp "$out"/album.* games/images/features ;;
    images-best) build_agent $images/best 'speaker.*' game=images task=train model=best ;;
    siglip) build_agent $images/siglip 'siglip.*' game=images task=train model=siglip "photos=$photos" ;;
    images-tuned) build_agent $images/tuned 'speaker.*' game=images task=finetune ;;
    shapes) build_agent games/tangrams/features 'shapes.*' game=tangrams task=train model=features ;;
    tangrams-best) build_agent $tangrams/best 'listener.*' game=tangrams task=train model=best ;;
    tangrams-s0) build_agent $tangrams/s0 'speaker.*' game=tangrams task=train model=s0 ;;
    tangrams-judge) build_agent $tangrams/judge names.safetensors game=tangrams task=train model=judge ;;
    tangrams-tuned) build_agent $tangrams/tuned 'speaker.*' game=tangrams task=finetune ;;
    grids-l0) build_agent $grids/l0 'listener.*' game=grids task=train model=l0 ;;
    grids-s0) build_agent $grids/s0 'speaker.*' game=grids task=train model=s0 ;;
    grids-best) build_agent $grids/best 'listener.*' game=grids task=train model=best ;;
    grids-judge) build_agent $grids/judge 'listener.*' game=grids task=train model=judge ;;
    grids-tuned) build_agent $grids/tuned 'speaker.*' game=grids task=finetune ;;
    *) echo "unknown component: $component" >&2 && exit 2 ;;
    esac
done

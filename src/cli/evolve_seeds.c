#include "cli/evolve_seeds.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "cli/evolution.h"

typedef struct yd__seeder {
    const yd__train_options *options;
    const yd__hyp *base;
    const yd__log *log;
    yd__buffer *seeds;
    yd__arena arena;
} yd__seeder;

/* The number of anchors is searched too, unless --noautoanchor keeps new ones from being fitted. */
static void yd__seeder_add(yd__seeder *seeder, yd__hyp hyp)
{
    if (hyp.anchors == 0) hyp.anchors = 3;
    if (seeder->options->noautoanchor) hyp.anchors = 0;
    hyp = yd__evolution_clamp(hyp);
    yd__buffer_append(seeder->seeds, &hyp, sizeof hyp);
}

static yd_status yd__seeder_add_map(yd__seeder *seeder, const yd__value *map, const char *source,
                                    yd_error *err)
{
    yd__value *merged = yd__hyp_to_value(seeder->base, &seeder->arena);
    yd__hyp hyp;
    for (int i = 0; yd__value_is(map, YD__VALUE_MAP) && i < map->count; i++)
        yd__value_pair(&seeder->arena, merged, map->keys[i], map->items[i]);
    if (seeder->arena.failed) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__hyp_from_value(yd__value_is(map, YD__VALUE_MAP) ? merged : map, source, seeder->log,
                               &hyp, err));
    yd__seeder_add(seeder, hyp);
    return YD_OK;
}

static yd_status yd__seeder_add_folder(yd__seeder *seeder, const char *folder, yd_error *err)
{
    const size_t before = seeder->seeds->size;
    const char **names = NULL;
    int count = 0;
    YD__TRY(yd__list_folder(folder, &seeder->arena, &names, &count, err));
    for (int i = 0; i < count; i++) {
        const char *path = yd__path_join(&seeder->arena, folder, names[i]);
        yd__value *map = NULL;
        if (!path) return YD__FAIL_MEMORY(err);
        if (!yd__ends_with(path, ".yaml") && !yd__ends_with(path, ".yml")) continue;
        YD__TRY(yd__yaml_read(path, &seeder->arena, seeder->log, &map, err));
        YD__TRY(yd__seeder_add_map(seeder, map, path, err));
    }
    if (seeder->seeds->size > before) return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG, "--evolve_population %s has no .yaml file", folder);
}

static yd_status yd__seeder_add_all(yd__seeder *seeder, yd_error *err)
{
    const yd__train_options *options = seeder->options;
    yd__value *population = NULL;
    yd__seeder_add(seeder, *seeder->base);
    if (yd__options_given(options, "evolve_population"))
        YD__TRY(yd__seeder_add_folder(seeder, options->evolve_population, err));
    if (!*options->resume_evolve) return YD_OK;
    YD__TRY(yd__yaml_read(options->resume_evolve, &seeder->arena, seeder->log, &population, err));
    if (!yd__value_is(population, YD__VALUE_MAP))
        return YD__FAIL(err, YD_ERR_INPUT,
                        "%s: expected entries such as gen0number0, each with "
                        "hyperparameters",
                        options->resume_evolve);
    for (int i = 0; i < population->count; i++)
        YD__TRY(yd__seeder_add_map(seeder, population->items[i], options->resume_evolve, err));
    return YD_OK;
}

yd_status yd__evolve_seeds(const yd__train_options *options, const yd__hyp *base,
                           const yd__log *log, yd__buffer *seeds, yd_error *err)
{
    yd__seeder seeder = {options, base, log, seeds, YD__ZERO};
    const yd_status status = yd__seeder_add_all(&seeder, err);
    yd__arena_free(&seeder.arena);
    return status == YD_OK && seeds->failed ? YD__FAIL_MEMORY(err) : status;
}

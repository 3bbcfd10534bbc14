/* Reading the router's file and options into the settings of each database. */
#include "daemon/config.h"

#include <errno.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/ini.h"
#include "tasks/sinks/schemes.h"

#define DATABASE_SECTION "database."
#define CONNECTION_SECTION "connection."

static bool parse_dbname(RouterConfig *config, const char *value, Error *error)
{
    (void)error;
    VECTOR_ADD(config->entries) = (DatabaseEntry){.dbname = memory_copy_or_null(value)};
    return true;
}

static bool parse_source(Config *config, const char *value, Error *error)
{
    return source_choice_parse(value, &config->source, error);
}

static bool parse_metrics_address(RouterConfig *config, const char *value, Error *error)
{
    free(config->metrics_host);
    config->metrics_host = NULL;
    config->metrics_port = 0;
    if (address_split(value, strlen(value), &config->metrics_host, &config->metrics_port) &&
        config->metrics_port)
        return true;
    return error_set(error, ERROR_USAGE,
                     "metrics-address must be HOST:PORT, such as 127.0.0.1:9188");
}

static bool parse_log_level(RouterConfig *config, const char *value, Error *error)
{
    for (LogLevel level = LOG_DEBUG; level <= LOG_ERROR; level++)
        if (strcasecmp(value, log_level_names[level]) == 0) {
            config->log_level = level;
            return true;
        }
    return error_set(error, ERROR_USAGE, "log-level must be debug, info, warning or error");
}

static bool parse_log_format(RouterConfig *config, const char *value, Error *error)
{
    config->log_json = strcasecmp(value, "json") == 0;
    return config->log_json || strcasecmp(value, "text") == 0 ||
           error_set(error, ERROR_USAGE, "log-format must be text or json");
}

static bool parse_filter_timeout(Config *config, const char *value, Error *error)
{
    return clock_parse_timeout(value, &config->filter_timeout_ms, error);
}

static bool parse_route_timeout(Config *config, const char *value, Error *error)
{
    return clock_parse_timeout(value, &config->tasks.route_timeout_ms, error);
}

static bool parse_task_connections(Config *config, const char *value, Error *error)
{
    char *end;
    long count = strtol(value, &end, 10);

    if (*end || count < 1 || count > 1000)
        return error_set(error, ERROR_USAGE, "task-connections must be a number from 1 to 1000");
    config->tasks.connections = (int)count;
    return true;
}

/* What is wrong with a connection fails only its emitters, so nothing is refused here. */
static void set_connection(Config *config, const char *name, const char *key, const char *value)
{
    Destination *destination = (Destination *)task_settings_destination(&config->tasks, name);
    const char *found = is_from_environment(key) ? getenv(value) : NULL;
    char *plain_key = memory_copy_text(key, strlen(key) - (found ? strlen(FROM_ENVIRONMENT) : 0));

    if (!destination) {
        destination = &VECTOR_ADD(config->tasks.destinations);
        *destination = (Destination){.name = memory_copy_or_null(name)};
    }
    if (strcmp(plain_key, "url") == 0) {
        free(destination->url);
        destination->url = memory_copy_or_null(found ? found : value);
    } else
        destination_add_option(destination, plain_key, found ? found : value);
    free(plain_key);
}

static bool parse_connection(Config *config, const char *value, Error *error)
{
    size_t length = strcspn(value, "=:");
    char *name;

    if (length == 0 || value[length] != '=')
        return error_set(error, ERROR_USAGE, "a connection must be NAME=URL");
    name = memory_copy_text(value, length);
    set_connection(config, name, "url", value + length + 1);
    free(name);
    return true;
}

/* A setting is the whole router's, or one that each database may have its own of. */
typedef struct Setting {
    const char *name;
    bool (*parse_for_router)(RouterConfig *config, const char *value, Error *error);
    bool (*parse_for_database)(Config *config, const char *value, Error *error);
    const char *initial;
} Setting;

static const Setting settings[] = {
    {"dbname", parse_dbname, NULL, NULL},
    {"metrics-address", parse_metrics_address, NULL, NULL},
    {"log-level", parse_log_level, NULL, "info"},
    {"log-format", parse_log_format, NULL, "text"},
    {"source", NULL, parse_source, "auto"},
    {"filter-timeout", NULL, parse_filter_timeout, "5s"},
    {"task-connections", NULL, parse_task_connections, "6"},
    {"route-timeout", NULL, parse_route_timeout, "5s"},
    {"connection", NULL, parse_connection, NULL},
};

static const Setting *find_setting(const char *name, Error *error)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (strcmp(settings[i].name, name) == 0)
            return &settings[i];
    /* The name is not quoted: on a mistyped line it can be part of a password. */
    error_set(error, ERROR_USAGE, "unknown setting");
    error_hint(
        error,
        "The settings are the options of \"walroute router --help\", without the dashes in front. "
        "Those of a broker or a webhook, such as url and timeout, go under [connection.NAME].");
    return NULL;
}

static bool set_common(RouterConfig *config, const Setting *setting, const char *value,
                       Error *error)
{
    return setting->parse_for_router ? setting->parse_for_router(config, value, error)
                                     : setting->parse_for_database(&config->common, value, error);
}

RouterConfig router_config_defaults(void)
{
    RouterConfig config = {0};
    Error error;

    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].initial)
            set_common(&config, &settings[i], settings[i].initial, &error);
    return config;
}

Config config_copy(const Config *config)
{
    Config copy = *config;

    copy.name = memory_copy_or_null(config->name);
    copy.dbname = memory_copy_or_null(config->dbname);
    copy.tasks = task_settings_copy(&config->tasks);
    return copy;
}

void config_free(Config *config)
{
    task_settings_free(&config->tasks);
    free(config->name);
    free(config->dbname);
    *config = (Config){0};
}

void configs_free(Configs *configs)
{
    for (size_t i = 0; i < configs->count; i++)
        config_free(&configs->items[i]);
    free(configs->items);
    *configs = (Configs){0};
}

static void free_assignments(Assignments *assignments)
{
    for (size_t i = 0; i < assignments->count; i++) {
        free(assignments->items[i].name);
        free(assignments->items[i].value);
    }
    free(assignments->items);
}

static void forget_entries(RouterConfig *config)
{
    while (config->entries.count > 0) {
        DatabaseEntry *entry = &config->entries.items[--config->entries.count];

        free(entry->section);
        free(entry->dbname);
        free_assignments(&entry->settings);
    }
}

void router_config_free(RouterConfig *config)
{
    forget_entries(config);
    free(config->entries.items);
    free_assignments(&config->options);
    config_free(&config->common);
    free(config->metrics_host);
    *config = (RouterConfig){0};
}

/* Keeps a database's setting for later, if it is a valid one. */
static bool assign(Assignments *assignments, const Setting *setting, const char *value,
                   Error *error)
{
    Config trial = {0};
    bool valid = setting->parse_for_database(&trial, value, error);

    config_free(&trial);
    if (valid)
        VECTOR_ADD(*assignments) =
            (Assignment){memory_copy_or_null(setting->name), memory_copy_or_null(value)};
    return valid;
}

bool router_config_set_option(RouterConfig *config, const char *name, const char *value,
                              Error *error)
{
    const Setting *setting = find_setting(name, error);

    if (!setting)
        return false;
    if (setting->parse_for_database)
        return assign(&config->options, setting, value, error);
    if (setting->parse_for_router == parse_dbname && !config->has_dbname_option) {
        config->has_dbname_option = true;
        forget_entries(config);
    }
    return setting->parse_for_router(config, value, error);
}

/* The NAME of a [KIND.NAME], or NULL if the section is of another kind. */
static const char *section_name(const char *section, const char *kind)
{
    size_t length = strlen(kind);

    return strncmp(section, kind, length) == 0 && section[length] ? section + length : NULL;
}

static bool on_heading(void *context, const IniEntry *heading, Error *error)
{
    RouterConfig *config = context;
    const char *name = section_name(heading->section, DATABASE_SECTION);

    if (!name)
        return section_name(heading->section, CONNECTION_SECTION) ||
               error_set(error, ERROR_USAGE,
                         "the only sections are [database.NAME] and [connection.NAME]");
    if (strchr(" \t", *name) || strchr(" \t", name[strlen(name) - 1]))
        return error_set(error, ERROR_USAGE, "a database's name must have no space at either end");
    for (size_t i = 0; i < config->entries.count; i++)
        if (memory_same_text(config->entries.items[i].section, name))
            return error_set(error, ERROR_USAGE, "an earlier section has the same name");
    VECTOR_ADD(config->entries) = (DatabaseEntry){.section = memory_copy_or_null(name)};
    return true;
}

static bool set_in_section(DatabaseEntry *entry, const char *name, const char *value, Error *error)
{
    const Setting *setting = find_setting(name, error);

    if (!setting)
        return false;
    if (setting->parse_for_database)
        return assign(&entry->settings, setting, value, error);
    if (setting->parse_for_router != parse_dbname) {
        error_set(error, ERROR_USAGE, "%s is for the whole router, not for one database", name);
        return error_hint(error, "Move the line above the first section.");
    }
    if (entry->dbname) {
        error_set(error, ERROR_USAGE, "the section already has a dbname");
        return error_hint(error, "Start another section, or move the line above the first.");
    }
    entry->dbname = memory_copy_or_null(value);
    return true;
}

/* A line of the router's that was added at the end of the file must not go unheeded. */
static bool set_in_connection(RouterConfig *config, const char *name, const IniEntry *entry,
                              Error *error)
{
    Error none, garbled;

    if (entry->fault) {
        error_set(&garbled, ERROR_USAGE, "line %ld: %s", entry->line, entry->fault);
        set_connection(&config->common, name, GARBLED_LINE, garbled.message);
        return true;
    }
    if (find_setting(entry->name, &none)) {
        error_set(error, ERROR_USAGE, "%s is not a setting of a connection", entry->name);
        return error_hint(error, "Move the line above the first section.");
    }
    set_connection(&config->common, name, entry->name, entry->value);
    return true;
}

static bool on_entry(void *context, const IniEntry *entry, Error *error)
{
    RouterConfig *config = context;
    const char *connection = section_name(entry->section, CONNECTION_SECTION);
    const Setting *setting;

    if (connection)
        return set_in_connection(config, connection, entry, error);
    if (entry->fault)
        return error_set(error, ERROR_USAGE, "%s", entry->fault);
    if (section_name(entry->section, DATABASE_SECTION))
        return set_in_section(&config->entries.items[config->entries.count - 1], entry->name,
                              entry->value, error);
    return (setting = find_setting(entry->name, error)) &&
           set_common(config, setting, entry->value, error);
}

bool router_config_read(RouterConfig *config, FILE *file, const char *path, Error *error)
{
    return ini_read(file, path, on_heading, on_entry, config, error);
}

bool router_config_load(RouterConfig *config, const char *path, Error *error)
{
    FILE *file = fopen(path, "re");
    bool ok;

    if (!file)
        return error_set(error, ERROR_SETUP, "could not open %s: %s", path, strerror(errno));
    ok = router_config_read(config, file, path, error);
    fclose(file);
    return ok;
}

/* A section's own destination must not be sent the secrets of the one that it stands in for. */
static void forget_login(Config *config, const char *assigned)
{
    char *name = memory_copy_text(assigned, strcspn(assigned, "="));

    destination_forget_options((Destination *)task_settings_destination(&config->tasks, name));
    free(name);
}

static void apply(Config *config, const Assignments *assignments, bool of_section)
{
    for (size_t i = 0; i < assignments->count; i++) {
        const Assignment *assignment = &assignments->items[i];
        Error none;
        const Setting *setting = find_setting(assignment->name, &none);

        setting->parse_for_database(config, assignment->value, &none);
        if (of_section && setting->parse_for_database == parse_connection)
            forget_login(config, assignment->value);
    }
}

static bool add_database(const RouterConfig *config, const DatabaseEntry *entry, Configs *databases,
                         Error *error)
{
    Config *database = &VECTOR_ADD(*databases);

    *database = config_copy(&config->common);
    database->name = memory_copy_or_null(entry->section);
    database->dbname = memory_copy_or_null(entry->dbname);
    apply(database, &entry->settings, true);
    apply(database, &config->options, false);
    if (entry->section && !entry->dbname)
        return error_set(error, ERROR_USAGE, "[database.%s] has no dbname", entry->section);
    for (size_t i = 0; i < database->tasks.destinations.count; i++) {
        Destination *destination = &database->tasks.destinations.items[i];
        Error fault;

        destination->was_faulty = !sink_check(destination, &fault);
    }
    return true;
}

bool router_config_databases(const RouterConfig *config, Configs *databases, Error *error)
{
    bool ok =
        config->entries.count > 0 || add_database(config, &(DatabaseEntry){0}, databases, error);

    for (size_t i = 0; ok && i < config->entries.count; i++)
        ok = add_database(config, &config->entries.items[i], databases, error);
    return ok;
}

/*-------------------------------------------------------------------------
 *
 * options.c
 *	  The options of a pulsar server.
 *
 * One parser serves the wrapper's validator and all who later read the
 * options.  It returns a Failure rather than raise it, since one bad server
 * must not stop the relay from serving the others.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fnmatch.h>

#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "lib/stringinfo.h"

#include "convert.h"
#include "store/options.h"

/* Each returns NULL, or a sentence on what is wrong with the value. */
typedef const char *(*OptionParser)(const char *value, ServerOptions *options);

typedef struct Option
{
	const char *name;
	Oid catalog;
	OptionParser parse; /* NULL: reserved for TLS and login */
} Option;

#define STORE_STRING(field, value)                                             \
	(strlcpy(field, value, sizeof(field)) < sizeof(field)                      \
		 ? NULL                                                                \
		 : "The value is too long.")

static const char *
parse_url(const char *value, ServerOptions *options)
{
	const char *problem = parse_service_url(value, &options->url);

	if (problem == NULL && options->url.tls)
		return "TLS is not supported; the URL must start with pulsar://.";
	return problem;
}

static const char *
parse_namespace(const char *value, ServerOptions *options)
{
	const char *problem = check_namespace(value);

	return problem ? problem : STORE_STRING(options->namespace, value);
}

/* Normalize the next of a comma-separated list, and step past it. */
static const char *
next_pattern(const char **list, const ServerOptions *options,
			 char pattern[TOPIC_NAME_SIZE])
{
	const char *start = *list + strspn(*list, " \t\r\n");
	size_t len = strcspn(start, ",");
	char typed[TOPIC_NAME_SIZE];
	const char *problem;

	*list = start[len] == ',' ? start + len + 1 : NULL;
	while (len > 0 && strchr(" \t\r\n", start[len - 1]) != NULL)
		len--;
	if (len >= sizeof(typed))
		return "A pattern is too long.";

	/* A namespace cannot contain a star, so hide them while normalizing. */
	for (size_t i = 0; i < len; i++)
		typed[i] = start[i] == '*' ? 'x' : start[i];
	typed[len] = '\0';
	if ((problem = normalize_topic(typed, options->namespace, pattern)) != NULL)
		return problem;

	/* Normalizing only puts something in front. */
	pattern += strlen(pattern) - len;
	for (size_t i = 0; i < len; i++)
		if (start[i] == '*')
			pattern[i] = '*';
	return NULL;
}

static const char *
parse_topics(const char *value, ServerOptions *options)
{
	const char *problem = STORE_STRING(options->topics, value);
	char pattern[TOPIC_NAME_SIZE];

	while (problem == NULL && value != NULL)
		problem = next_pattern(&value, options, pattern);
	return problem;
}

bool
options_allow_topic(const ServerOptions *options, const char *topic)
{
	const char *list = options->topics;
	char pattern[TOPIC_NAME_SIZE];

	if (list[0] == '\0')
		return true;
	while (list != NULL)
		if (next_pattern(&list, options, pattern) == NULL &&
			fnmatch(pattern, topic, FNM_NOESCAPE) == 0)
			return true;
	return false;
}

static const char *
parse_witness_topic(const char *value, ServerOptions *options)
{
	return normalize_topic(value, options->namespace, options->witness_topic);
}

static const char *
parse_listener_name(const char *value, ServerOptions *options)
{
	return STORE_STRING(options->listener_name, value);
}

static const char *
parse_txn_id_property(const char *value, ServerOptions *options)
{
	return STORE_STRING(options->txn_id_property, value);
}

/* The position of "value" among NULL-terminated choices, or -1. */
static int
find_choice(const char *value, const char *const *choices)
{
	for (int i = 0; choices[i] != NULL; i++)
		if (pg_strcasecmp(value, choices[i]) == 0)
			return i;
	return -1;
}

static const char *
parse_compression(const char *value, ServerOptions *options)
{
	static const char *const names[] = {"none", "lz4",	  "zlib",
										"zstd", "snappy", NULL};
	int choice = find_choice(value, names);

	options->compression = choice;
	return choice >= 0
			   ? NULL
			   : "Valid values are \"none\", \"lz4\", \"zlib\", \"zstd\" and \"snappy\".";
}

static const char *
parse_hashing(const char *value, ServerOptions *options)
{
	static const char *const names[] = {"java", "murmur3", NULL};
	int choice = find_choice(value, names);

	options->hashing = choice;
	return choice >= 0 ? NULL : "Valid values are \"java\" and \"murmur3\".";
}

static const char *
parse_batching(const char *value, ServerOptions *options)
{
	static const char *const names[] = {"keyed", "mixed", NULL};
	int choice = find_choice(value, names);

	options->batching = choice;
	return choice >= 0 ? NULL : "Valid values are \"keyed\" and \"mixed\".";
}

/* Parsed in this order: topic names depend on the namespace. */
static const Option known_options[] = {
	{"service_url", ForeignServerRelationId, parse_url},
	{"namespace", ForeignServerRelationId, parse_namespace},
	{"topics", ForeignServerRelationId, parse_topics},
	{"witness_topic", ForeignServerRelationId, parse_witness_topic},
	{"compression", ForeignServerRelationId, parse_compression},
	{"hashing", ForeignServerRelationId, parse_hashing},
	{"batching", ForeignServerRelationId, parse_batching},
	{"listener_name", ForeignServerRelationId, parse_listener_name},
	{"txn_id_property", ForeignServerRelationId, parse_txn_id_property},
	{"tls_ca_file", ForeignServerRelationId, NULL},
	{"token", UserMappingRelationId, NULL},
	{"token_file", UserMappingRelationId, NULL},
	{"tls_cert_file", UserMappingRelationId, NULL},
	{"tls_key_file", UserMappingRelationId, NULL},
	{NULL},
};

static bool
check_name(const char *name, Oid catalog, Failure *failure)
{
	StringInfoData valid;

	for (const Option *option = known_options; option->name; option++)
	{
		if (option->catalog != catalog || strcmp(option->name, name) != 0)
			continue;
		if (option->parse != NULL)
			return true;
		failure_set(failure, ERRCODE_FEATURE_NOT_SUPPORTED,
					"option \"%s\" is not supported", name);
		failure_set_detail(
			failure,
			"This version connects without TLS and without logging in.");
		return false;
	}

	initStringInfo(&valid);
	for (const Option *option = known_options; option->name; option++)
		if (option->catalog == catalog && option->parse != NULL)
			appendStringInfo(&valid, "%s%s", valid.len > 0 ? ", " : "",
							 option->name);

	failure_set(failure, ERRCODE_FDW_INVALID_OPTION_NAME,
				"invalid option \"%s\"", name);
	failure_set_hint(
		failure,
		valid.len > 0
			? psprintf("Valid options in this context are: %s.", valid.data)
			: "There are no valid options in this context.");
	return false;
}

static bool
parse_value(const Option *option, const char *value, ServerOptions *options,
			Failure *failure)
{
	const char *problem = option->parse(utf8_from_cstring(value), options);

	if (problem == NULL)
		return true;

	/* What stands before an @ in a URL is likely a password. */
	if (strchr(value, '@') != NULL)
		failure_set(failure, ERRCODE_INVALID_PARAMETER_VALUE,
					"invalid value for option \"%s\"", option->name);
	else
		failure_set(failure, ERRCODE_INVALID_PARAMETER_VALUE,
					"invalid value for option \"%s\": \"%s\"", option->name,
					value);
	failure_set_detail(failure, "%s", problem);
	return false;
}

bool
options_parse(List *definitions, Oid catalog, ServerOptions *options,
			  Failure *failure)
{
	ListCell *cell;

	memset(options, 0, sizeof(ServerOptions));
	strlcpy(options->namespace, "public/default", sizeof(options->namespace));
	strlcpy(options->txn_id_property, "pg_txn_id",
			sizeof(options->txn_id_property));

	foreach(cell, definitions)
		if (!check_name(lfirst_node(DefElem, cell)->defname, catalog, failure))
			return false;

	for (const Option *option = known_options; option->name; option++)
	{
		foreach(cell, definitions)
		{
			DefElem *definition = lfirst_node(DefElem, cell);

			if (strcmp(definition->defname, option->name) == 0 &&
				!parse_value(option, defGetString(definition), options,
							 failure))
				return false;
		}
	}

	if (catalog == ForeignServerRelationId && options->url.n_hosts == 0)
	{
		failure_set(failure, ERRCODE_INVALID_PARAMETER_VALUE,
					"option \"service_url\" is required");
		failure_set_hint(
			failure,
			"Give the broker's address, as in OPTIONS (service_url 'pulsar://localhost:6650').");
		return false;
	}
	return true;
}

/* Parsing begins by zeroing, so even the padding compares equal. */
bool
options_equal(const ServerOptions *a, const ServerOptions *b)
{
	return bytes_equal((Bytes){(const uint8_t *) a, sizeof(ServerOptions)},
					   (Bytes){(const uint8_t *) b, sizeof(ServerOptions)});
}

/*-------------------------------------------------------------------------
 *
 * options.c
 *	  The options of a pulsar server, and of its PUBLIC user mapping.
 *
 * One parser serves the wrapper's validator and all who later read the
 * options.  It returns a Failure rather than raise it, since one bad server
 * must not stop the relay from serving the others.  No Failure quotes a value
 * that could be a secret.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fnmatch.h>

#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"

#include "convert.h"
#include "store/options.h"

/* Each returns NULL, or a sentence on what is wrong with the value. */
typedef const char *(*OptionParser)(const char *value, ServerOptions *options);

typedef enum OptionKind
{
	OPTION_FILE,
	OPTION_HTTP_URL,
	OPTION_NEW, /* since release 0.1.0 */
	OPTION_OTHER
} OptionKind;

typedef struct Option
{
	const char *name;
	Oid catalog;
	OptionKind kind;
	OptionParser parse; /* NULL for a string of SETTING_SIZE ... */
	size_t offset;		/* ... here in the Credentials */
} Option;

#define FILE_SCHEME "file://"
#define TOO_LONG "The value is too long."

#define STORE_STRING(field, value)                                             \
	(strlcpy(field, value, sizeof(field)) < sizeof(field) ? NULL : TOO_LONG)

static const char *
parse_url(const char *value, ServerOptions *options)
{
	return parse_service_url(value, &options->url);
}

static const char *
parse_namespace(const char *value, ServerOptions *options)
{
	const char *problem = check_namespace(value);

	return problem ? problem : STORE_STRING(options->namespace, value);
}

const char *
options_next_pattern(const char **list, const ServerOptions *options,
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
		problem = options_next_pattern(&value, options, pattern);
	return problem;
}

bool
pattern_matches_topic(const char *pattern, const char *topic)
{
	char whole[TOPIC_NAME_SIZE];

	if (strcmp(pattern, topic) == 0)
		return true;

	/*
	 * Match the whole topic, or "orders-*" would let in the partitions of
	 * "orders".
	 */
	topic_of_partition(topic, whole);
	return fnmatch(pattern, whole, FNM_NOESCAPE) == 0;
}

bool
options_allow_topic(const ServerOptions *options, const char *topic)
{
	const char *list = options->topics;
	char pattern[TOPIC_NAME_SIZE];

	if (list[0] == '\0')
		return true;
	while (list != NULL)
		if (options_next_pattern(&list, options, pattern) == NULL &&
			pattern_matches_topic(pattern, topic))
			return true;
	return false;
}

static const char *
parse_witness_topic(const char *value, ServerOptions *options)
{
	return normalize_topic(value, options->namespace, options->witness_topic);
}

/* It goes into commands that we suggest. */
static const char *
parse_subscription_prefix(const char *value, ServerOptions *options)
{
	for (const char *c = value; *c != '\0'; c++)
		if (IS_HIGHBIT_SET(*c) ||
			(!isalnum((unsigned char) *c) && strchr("-_.=:@", *c) == NULL))
			return "It may contain only ASCII letters, digits and the characters -_.=:@.";
	return STORE_STRING(options->subscription_prefix, value);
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

const char *
options_parse_hashing(const char *value, Hashing *hashing)
{
	static const char *const names[] = {"java", "murmur3", NULL};
	int choice = find_choice(value, names);

	*hashing = choice;
	return choice >= 0 ? NULL : "Valid values are \"java\" and \"murmur3\".";
}

static const char *
parse_hashing(const char *value, ServerOptions *options)
{
	return options_parse_hashing(value, &options->hashing);
}

static const char *
parse_batching(const char *value, ServerOptions *options)
{
	static const char *const names[] = {"keyed", "mixed", "by_key", NULL};
	int choice = find_choice(value, names);

	options->gathers_by_key = choice == 2;
	options->batching = choice == 1 ? BATCHING_MIXED : BATCHING_KEYED;
	return choice >= 0
			   ? NULL
			   : "Valid values are \"keyed\", \"by_key\" and \"mixed\".";
}

static const char *
parse_delivery(const char *value, ServerOptions *options)
{
	static const char *const names[] = {"transactional", "direct", NULL};
	int choice = find_choice(value, names);

	options->delivery = choice;
	return choice >= 0 ? NULL
					   : "Valid values are \"transactional\" and \"direct\".";
}

static const char *
parse_acks(const char *value, ServerOptions *options)
{
	static const char *const names[] = {"plain", "transactional", NULL};
	int choice = find_choice(value, names);

	options->acks = ACKS_PLAIN + choice;
	return choice >= 0 ? NULL
					   : "Valid values are \"plain\" and \"transactional\".";
}

static const char *
parse_pin(const char *value, ServerOptions *options)
{
	return parse_bool(value, &options->pin) ? NULL
											: "The value has to be a Boolean.";
}

static const char *
parse_token(const char *value, ServerOptions *options)
{
	Bytes token = bytes_from_string(value);

	if (!credentials_find_token(&token))
		return "A token is one word of ASCII characters.";
	if (token.len >= sizeof(options->credentials.token))
		return "A token this long has to be given with \"token_file\".";
	memcpy(options->credentials.token, token.data, token.len);
	return NULL;
}

#define OF_SERVER(name, parse)                                                 \
	{                                                                          \
		name, ForeignServerRelationId, OPTION_OTHER, parse                     \
	}
#define CREDENTIAL(catalog, name, kind)                                        \
	{                                                                          \
#name, catalog, kind, NULL, offsetof(Credentials, name)                \
	}
#define OF_MAPPING(name, kind) CREDENTIAL(UserMappingRelationId, name, kind)

/* Parsed in this order: topic names depend on the namespace. */
static const Option known_options[] = {
	OF_SERVER("service_url", parse_url),
	OF_SERVER("namespace", parse_namespace),
	OF_SERVER("topics", parse_topics),
	OF_SERVER("witness_topic", parse_witness_topic),
	OF_SERVER("compression", parse_compression),
	OF_SERVER("hashing", parse_hashing),
	OF_SERVER("batching", parse_batching),
	OF_SERVER("listener_name", parse_listener_name),
	OF_SERVER("txn_id_property", parse_txn_id_property),
	CREDENTIAL(ForeignServerRelationId, tls_ca_file, OPTION_FILE),
	{"delivery", ForeignServerRelationId, OPTION_NEW, parse_delivery},
	{"acks", ForeignServerRelationId, OPTION_NEW, parse_acks},
	{"pin", ForeignServerRelationId, OPTION_NEW, parse_pin},
	{"subscription_prefix", ForeignServerRelationId, OPTION_NEW,
	 parse_subscription_prefix},
	{"token", UserMappingRelationId, OPTION_OTHER, parse_token},
	OF_MAPPING(token_file, OPTION_FILE),
	OF_MAPPING(tls_cert_file, OPTION_FILE),
	OF_MAPPING(tls_key_file, OPTION_FILE),
	OF_MAPPING(oauth2_issuer_url, OPTION_HTTP_URL),
	OF_MAPPING(oauth2_token_url, OPTION_HTTP_URL),
	OF_MAPPING(oauth2_client_id, OPTION_OTHER),
	OF_MAPPING(oauth2_client_secret, OPTION_OTHER),
	OF_MAPPING(oauth2_credentials_file, OPTION_FILE),
	OF_MAPPING(oauth2_audience, OPTION_OTHER),
	OF_MAPPING(oauth2_scope, OPTION_OTHER),
	OF_MAPPING(oauth2_ca_file, OPTION_FILE),
	{NULL},
};

static const Option *
find_option(const char *name)
{
	for (const Option *option = known_options; option->name; option++)
		if (strcmp(option->name, name) == 0)
			return option;
	return NULL;
}

static const char *
find_of_kind(List *definitions, OptionKind kind)
{
	ListCell *cell;

	foreach(cell, definitions)
	{
		const Option *option = find_option(lfirst_node(DefElem, cell)->defname);

		if (option != NULL && option->kind == kind)
			return option->name;
	}
	return NULL;
}

const char *
options_find_file(List *definitions)
{
	return find_of_kind(definitions, OPTION_FILE);
}

const char *
options_find_new(List *definitions)
{
	return find_of_kind(definitions, OPTION_NEW);
}

static bool
check_name(const char *name, Oid catalog, Failure *failure)
{
	const Option *known = find_option(name);
	StringInfoData valid;

	if (known != NULL && known->catalog == catalog)
		return true;

	failure_set(failure, ERRCODE_FDW_INVALID_OPTION_NAME,
				"invalid option \"%s\"", name);
	if (known != NULL && catalog == ForeignServerRelationId)
	{
		failure_set_detail(failure, "Every role can read a server's options.");
		failure_set_hint(failure,
						 "Give it in CREATE USER MAPPING FOR PUBLIC instead.");
		return false;
	}

	/*
	 * The options are too many for a Failure's hint, so list them in the
	 * detail.
	 */
	initStringInfo(&valid);
	for (const Option *option = known_options; option->name; option++)
		if (option->catalog == catalog)
			appendStringInfo(&valid, "%s%s", valid.len > 0 ? ", " : "",
							 option->name);
	if (valid.len > 0)
		failure_set_detail(failure, "Valid options in this context are: %s.",
						   valid.data);
	else
		failure_set_detail(failure,
						   "There are no valid options in this context.");
	return false;
}

static const char *
parse_credential(const Option *option, const char *value, char *field)
{
	const char *problem = NULL;

	if (option->kind == OPTION_FILE)
	{
		/* Pulsar's own configuration files name them as URLs. */
		if (strncmp(value, FILE_SCHEME, strlen(FILE_SCHEME)) == 0)
			value += strlen(FILE_SCHEME);

		/* Errors quote paths, so a secret must not pass for one. */
		if (!is_absolute_path(value))
			problem = "The value has to be an absolute path.";
	}
	else
		value = utf8_from_cstring(value);

	if (option->kind == OPTION_HTTP_URL)
		problem = check_http_url(value);
	if (value[0] == '\0')
		problem = "The value is empty.";
	if (strlcpy(field, value, SETTING_SIZE) >= SETTING_SIZE)
		problem = TOO_LONG;
	return problem;
}

static bool
parse_value(const Option *option, const char *value, ServerOptions *options,
			Failure *failure)
{
	const char *problem =
		option->parse != NULL
			? option->parse(utf8_from_cstring(value), options)
			: parse_credential(option, value,
							   (char *) &options->credentials + option->offset);

	if (problem == NULL)
		return true;

	/* In a URL, these characters come with passwords and tokens. */
	if (option->catalog == UserMappingRelationId ||
		option->kind == OPTION_FILE || strpbrk(value, "@?;") != NULL)
		failure_set(failure, ERRCODE_INVALID_PARAMETER_VALUE,
					"invalid value for option \"%s\"", option->name);
	else
		failure_set(failure, ERRCODE_INVALID_PARAMETER_VALUE,
					"invalid value for option \"%s\": \"%s\"", option->name,
					value);
	failure_set_detail(failure, "%s", problem);
	return false;
}

#define IS_SET(name) (login->name[0] != '\0')

/* Returns NULL, or a hint on how the options have to be combined. */
static const char *
check_login(const Credentials *login)
{
	int n_identity = IS_SET(oauth2_client_id) + IS_SET(oauth2_client_secret);

	if (IS_SET(token) + IS_SET(token_file) + IS_SET(oauth2_issuer_url) +
			IS_SET(oauth2_token_url) >
		1)
		return "Give only one of token, token_file, oauth2_issuer_url and oauth2_token_url.";
	if (IS_SET(tls_key_file) && !IS_SET(tls_cert_file))
		return "Give tls_cert_file along with tls_key_file.";

	if (credentials_use_oauth2(login))
		return n_identity == (IS_SET(oauth2_credentials_file) ? 0 : 2)
				   ? NULL
				   : "Give either oauth2_client_id and oauth2_client_secret, or oauth2_credentials_file.";
	if (n_identity > 0 || IS_SET(oauth2_credentials_file) ||
		IS_SET(oauth2_audience) || IS_SET(oauth2_scope) ||
		IS_SET(oauth2_ca_file))
		return "For OAuth2, give oauth2_issuer_url or oauth2_token_url.";
	return NULL;
}

static bool
check_combination(const ServerOptions *options, Oid catalog, Failure *failure)
{
	const char *hint = check_login(&options->credentials);

	if (catalog == ForeignServerRelationId && options->url.n_hosts == 0)
	{
		failure_set(failure, ERRCODE_INVALID_PARAMETER_VALUE,
					"option \"service_url\" is required");
		hint =
			"Give the broker's address, as in OPTIONS (service_url 'pulsar://localhost:6650').";
	}
	else if (options->delivery == DELIVERY_DIRECT &&
			 options->acks == ACKS_TRANSACTIONAL)
	{
		failure_set(
			failure, ERRCODE_INVALID_PARAMETER_VALUE,
			"direct delivery has no Pulsar transaction to acknowledge in");
		hint = "Set the option acks to 'plain', or drop it.";
	}
	else if (hint != NULL)
		failure_set(failure, ERRCODE_INVALID_PARAMETER_VALUE,
					"the options do not make up one way to log in");
	else
		return true;
	failure_set_hint(failure, hint);
	return false;
}

void
options_init(ServerOptions *options)
{
	memset(options, 0, sizeof(ServerOptions));
	strlcpy(options->namespace, "public/default", sizeof(options->namespace));
	strlcpy(options->txn_id_property, "pg_txn_id",
			sizeof(options->txn_id_property));
}

bool
options_parse(List *definitions, Oid catalog, ServerOptions *options,
			  Failure *failure)
{
	ListCell *cell;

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
	return check_combination(options, catalog, failure);
}

/* They begin as zeroes, so even the padding compares equal. */
bool
options_equal(const ServerOptions *a, const ServerOptions *b)
{
	return bytes_equal((Bytes){(const uint8_t *) a, sizeof(ServerOptions)},
					   (Bytes){(const uint8_t *) b, sizeof(ServerOptions)});
}

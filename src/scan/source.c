/*-------------------------------------------------------------------------
 *
 * source.c
 *	  The topic behind a scan or a foreign table, and the right to read it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/rel.h"

#include "api/arguments.h"
#include "scan/source.h"

Source
source_of_table(Relation table, Oid role)
{
	ForeignTable *foreign = GetForeignTable(RelationGetRelid(table));
	Source source = {GetForeignServer(foreign->serverid)->servername,
					 table_options_parse(foreign->options),
					 OidIsValid(role) ? role : GetUserId()};

	if (source.options.topic == NULL)
		source.options.topic = pstrdup(RelationGetRelationName(table));
	return source;
}

const Server *
source_check_read(const Source *source, char topic[TOPIC_NAME_SIZE])
{
	LOCAL_FCINFO(arguments, 2);
	SavedUser user = become_role(source->role);
	const Server *server;

	require_preload();
	arguments->args[0] =
		(NullableDatum){CStringGetTextDatum(source->options.topic)};
	arguments->args[1] =
		source->server_name != NULL
			? (NullableDatum){CStringGetTextDatum(source->server_name)}
			: (NullableDatum){.isnull = true};
	server = server_argument(arguments, 1);
	topic_argument(arguments, 0, server, topic);
	restore_user(user);
	return server;
}

/*-------------------------------------------------------------------------
 *
 * source.c
 *	  The topic behind a scan or a foreign table, and the right to read it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "utils/rel.h"

#include "api/arguments.h"
#include "api/rights.h"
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
	SavedUser user = become_role(source->role);
	const Server *server;

	require_preload();
	server = topic_server(source->server_name, source->options.topic,
						  RIGHT_READ, topic);
	restore_user(user);
	return server;
}

/*-------------------------------------------------------------------------
 *
 * links.c
 *	  A relay's servers, kept in step with the catalogs.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "convert.h"
#include "relay/links.h"
#include "relay/turn.h"
#include "store/tables.h"

List *links;

static bool are_current;

Link *
links_find(const pg_uuid_t *server)
{
	ListCell *cell;

	foreach(cell, links)
		if (uuid_equal(&((Link *) lfirst(cell))->server.id, server))
			return lfirst(cell);
	return NULL;
}

static Link *
add_link(const Server *server)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	links = lappend(links, link_create(server));
	MemoryContextSwitchTo(caller);
	return llast(links);
}

Link *
links_declare(const Server *server, SessionXact xact)
{
	Link *link = add_link(server);

	link->declared_by = xact;
	return link;
}

void
links_invalidate(void)
{
	are_current = false;
	turn_again();
}

static void
drop_stale_links(void)
{
	ListCell *cell;

	foreach(cell, links)
	{
		Link *link = lfirst(cell);

		if (session_xact_is_running(link->declared_by) ||
			(tables_exist() && OidIsValid(server_oid_of(&link->server.id))))
			continue;
		link_destroy(link);
		links = foreach_delete_current(links, cell);
	}
}

bool
links_refresh(void)
{
	ListCell *cell;

	foreach(cell, links)
		are_current &= !link_needs_refresh(lfirst(cell));
	if (are_current)
		return true;

	/* A new transaction, to hear of all that has changed. */
	turn_commit_xact();
	if (!turn_begin_xact())
		return false;

	/* First, since a successor may need the slot. */
	drop_stale_links();

	foreach(cell, tables_exist() ? server_list_oids() : NIL)
	{
		Server server;
		Failure problem;
		Link *link;

		if (!server_read(lfirst_oid(cell), &server, &problem))
			continue;
		if ((link = links_find(&server.id)) == NULL)
			link = add_link(&server);
		link_refresh(link, &server, &problem);
	}

	are_current = true;
	waiters_need_answers = true;
	return true;
}

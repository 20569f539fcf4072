"""What the runs of one process share: connections, servers, the sandbox, quotas and the cost cap."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from runner.actions.quotas import fit_open_files, shared_quotas
from runner.actions.servers import Launch, Machine, ServedProvider, SharedServer
from runner.config.settings import Settings
from runner.core.grouping import grouped
from runner.pipeline.cluster import require_cluster_extra
from runner.pipeline.pipeline import RunResources
from runner.planning.plan import Plan
from runner.planning.sources import ServedSource, Source
from runner.providers.base import Provider
from runner.providers.endpoint import Endpoint
from runner.providers.serving.command import fixed_port
from runner.sandbox.base import Sandbox
from runner.traffic.budget import Budget
from runner.traffic.dispatch import Terms
from runner.traffic.quota import Quota

if TYPE_CHECKING:
    import httpx

    from runner.pipeline.cluster.remote import WorkerPool
    from runner.providers.serving.process import Server


class SharedResources:
    def __init__(
        self,
        plans: Sequence[Plan],
        stack: AsyncExitStack,
        notify: Callable[[str], None],
        budget: Budget | None = None,
    ) -> None:
        self._plans, self._stack, self._notify = plans, stack, notify
        self.budget = budget or Budget(plans[0].settings.max_cost)
        self._sandbox: Sandbox | None = None
        self._transport: httpx.AsyncBaseTransport | None = None
        self._workers: WorkerPool | None = None
        self.quotas: dict[str, Quota] = {}
        self.servers: dict[str, SharedServer] = {}  # by their quotas' names
        self._providers: dict[Path, Provider] = {}

    async def start(self) -> None:
        """Start what can still refuse the work, so that it does before any folder is made."""
        if address := self._plans[0].settings.scheduler:
            await self._join_cluster(address)
        else:
            await self._start_here()
        await self.prepare_servers()
        for plan in self._plans:
            self._providers[plan.folder] = await plan.source.connect(self)

    async def _start_here(self) -> None:
        self.quotas = shared_quotas(self._plans, Quota)
        fit_open_files(self._plans, self.quotas, self._notify)
        if any(plan.settings.runs_code for plan in self._plans):
            from runner.sandbox.pool import open_sandbox

            sandbox = open_sandbox(unconfined=self._plans[0].settings.unconfined)
            self._sandbox = await self._stack.enter_async_context(sandbox)

    async def _join_cluster(self, address: str) -> None:
        require_cluster_extra()
        from runner.pipeline.cluster.remote import ClusterQuota, Needs, RemoteSandbox, open_worker_pool

        plans = self._plans
        needs = Needs(
            models=tuple(plan.settings for plan in plans if plan.source.endpoint),
            runs_code=any(plan.settings.runs_code for plan in plans),
            unconfined=plans[0].settings.unconfined,
        )
        workers = self._workers = await self._stack.enter_async_context(
            open_worker_pool(address, needs, self._notify)
        )
        if any(plan.settings.time_limit for plan in plans):
            workers.patience = 0  # or samples that lacked a worker would pass for skipped at the limit
        self._sandbox = RemoteSandbox(workers)
        self.quotas = shared_quotas(plans, partial(ClusterQuota, workers))

    async def prepare_servers(self) -> None:
        """Find each local model's file, and make ready to start each server. None is started."""
        served = (plan for plan in self._plans if isinstance(plan.source, ServedSource))
        users = grouped(served, lambda plan: plan.source.quota_name)
        if not users:
            return
        transport = await self._open_transport()
        launches = {
            name: self._by_command(plans, transport) if plans[0].settings.serve else await self._local(plans)
            for name, plans in users.items()
        }
        tasks = await self._stack.enter_async_context(anyio.create_task_group())
        self._stack.callback(tasks.cancel_scope.cancel)
        machine = Machine(tasks, self._plans[0].settings.max_servers)
        for name, plans in users.items():
            self.servers[name] = SharedServer(
                machine, launches[name], len(plans), fixed_port(plans[0].settings)
            )

    def _by_command(self, users: Sequence[Plan], transport: "httpx.AsyncBaseTransport") -> Launch:
        from runner.providers.serving.user_server import serve_command, server_environment

        plan = max(users, key=lambda user: user.settings.serve_timeout)
        assert isinstance(plan.source, ServedSource)
        return partial(
            serve_command,
            f"the server for {users[0].lock.name}",
            plan.settings,
            plan.source.endpoint_at,
            environment=server_environment(plan.settings, (each.settings for each in self._plans), plan.env),
            transport=transport,
            notify=self._notify,
        )

    async def _local(self, users: Sequence[Plan]) -> Launch:
        from runner.providers.local import prepare_local, serve_local

        model, caps = users[0].source.quota_name, [plan.settings.max_tokens for plan in users]
        return partial(
            serve_local,
            await prepare_local(model.removeprefix("local/"), self._notify, users[0].env),
            concurrency=self.quotas[model].ceiling,
            max_tokens=max(filter(None, caps)) if all(caps) else None,
            notify=self._notify,
            needs_tools=any(plan.lock.prompt.tools for plan in users),
            timeout=max(plan.settings.serve_timeout for plan in users),
        )

    def served_provider(self, source: ServedSource) -> Provider:
        async def provider_for(server: "Server") -> Provider:
            return await self.provider_at(source.endpoint_at(server.port, server.key), source.settings)

        return ServedProvider(self.servers[source.quota_name], provider_for)

    async def provider_at(self, endpoint: Endpoint, settings: Settings) -> Provider:
        if self._workers:
            from runner.pipeline.cluster.remote import RemoteProvider

            return RemoteProvider(self._workers, settings)
        from runner.providers.http import HttpProvider

        return HttpProvider(endpoint, await self._open_transport(), settings)

    async def _open_transport(self) -> "httpx.AsyncBaseTransport":
        from runner.providers.transport import open_transport

        if not self._transport:
            self._transport = await self._stack.enter_async_context(open_transport(self._plans[0].env))
        return self._transport

    def for_run(self, plan: Plan) -> RunResources:
        settings, endpoint, provider = plan.settings, plan.source.endpoint, self._providers[plan.folder]
        quota = self.quotas[plan.source.quota_name]
        sandbox = self._sandbox if settings.runs_code else None
        if not endpoint:
            return RunResources(
                provider, quota, Terms(1, None, "total", None, Budget(None), remote=False), sandbox
            )
        terms = endpoint_terms(plan.source, settings, self.budget)
        if not settings.batch:
            return RunResources(provider, quota, terms, sandbox)
        from runner.providers.batch import batch_api

        assert self._transport
        return RunResources(provider, quota, terms, sandbox, batch_api(endpoint, self._transport))


def endpoint_terms(source: Source, settings: Settings, budget: Budget) -> Terms:
    assert source.endpoint
    counts, smallest = source.endpoint.tpm_counts, source.endpoint.wire.smallest_cap
    attempts, payee = settings.max_attempts, f"{settings.model} {settings.base_url} {settings.max_tokens}"
    return Terms(attempts, settings.max_tokens, counts, source.price, budget, True, smallest, payee)


@asynccontextmanager
async def open_resources(
    plans: Sequence[Plan], notify: Callable[[str], None], budget: Budget | None = None
) -> AsyncIterator[SharedResources]:
    """The shared resources, started. `budget` is for a cap that outlasts these runs."""
    async with AsyncExitStack() as stack:
        shared = SharedResources(plans, stack, notify, budget)
        await shared.start()
        yield shared

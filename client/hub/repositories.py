"""Opens a repository on the Hub for an upload, and keeps a user's own data out of public ones."""

from dataclasses import dataclass

from huggingface_hub import HfApi

from sparring.client.hub.errors import check_repository_name, explained
from sparring.errors import UsageError


@dataclass(frozen=True)
class Visibility:
    """The flags `--private` and `--public`. With neither, what an upload holds decides."""

    private: bool = False
    public: bool = False

    def __post_init__(self) -> None:
        if self.private and self.public:
            raise UsageError("give --private or --public, not both")

    def must_be_private(self, has_own_data: bool) -> bool:
        return self.private or (has_own_data and not self.public)


@dataclass(frozen=True)
class Repository:
    files: list[str]
    is_private: bool


def open_repository(
    repo: str, repo_type: str, visibility: Visibility, has_own_data: bool
) -> Repository:
    """The repository, created if need be. One that exists keeps its visibility, or is refused."""
    check_repository_name(repo)
    api, private = HfApi(), visibility.must_be_private(has_own_data)
    sdk = "docker" if repo_type == "space" else None
    with explained(repo, needs_token=True):
        api.create_repo(repo, repo_type=repo_type, space_sdk=sdk, private=private, exist_ok=True)
        api.auth_check(repo, repo_type=repo_type, write=True)
        info = api.space_info(repo) if repo_type == "space" else api.model_info(repo)
    if visibility.private and not info.private:
        raise UsageError(f"{repo} already exists, and is public: --private cannot hide it")
    if private and not info.private:
        raise UsageError(
            f"{repo} is public, and this upload is made from tasks or data of your own: "
            "choose a private or a new repository, or pass --public to publish it"
        )
    return Repository([file.rfilename for file in info.siblings or ()], bool(info.private))

from tests.docs.readme import write_activitynet


def set_up(names, request):
    write_activitynet()

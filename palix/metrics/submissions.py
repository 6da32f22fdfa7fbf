def check_submission(name):
    pass


def write_submission(*a):
    pass
